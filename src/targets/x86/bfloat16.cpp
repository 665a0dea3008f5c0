#include <fmt/core.h>

#include "targets/x86/spelling.h"

namespace convmill::x86 {

Text bfloat16_text(const Spelling& s, const VectorOp& op) {
  const auto widening = [](const std::string& halves) {
    return Text{fmt::format("$to = _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32({}), 16));", halves)};
  };
  switch (op.kind) {
    case VectorOp::Kind::load: return widening(s.load_narrow(DType::bfloat16, "$from"));
    case VectorOp::Kind::round_through: return widening("(__m256i)_mm512_cvtneps_pbh($a)");
    case VectorOp::Kind::store:
      return {
          fmt::format("_mm256_mask_storeu_epi16($to, {:#x}, (__m256i)_mm512_cvtneps_pbh($from));", (1 << s.count) - 1)};
    default:
      return {fmt::format("$sum = _mm512_dpbf16_ps($sum, (__m512bh)@broadcast_word($pixel), (__m512bh){});",
                          s.load_words(DType::int32, "$weights")),
              {broadcast_word_helper},
              "vdpbf16ps"};
  }
}

}  // namespace convmill::x86
