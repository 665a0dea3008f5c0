#include "targets/x86/bfloat16.h"

#include <fmt/core.h>

namespace convmill::x86 {

using namespace ir;

void add_bfloat16(const Spelling& s, std::vector<Instruction>& all) {
  using enum DType;
  const auto widened = [](const std::string& halves) {
    return fmt::format("_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32({}), 16))", halves);
  };
  const std::string narrowed = "(__m256i)_mm512_cvtneps_pbh($a)";
  const Operand to = s.in_register(Role::out, "to", float32), a = s.in_register(Role::in, "a", float32);
  const Operand from = operand(Role::in, "from", bfloat16, {s.count}),
                stored = operand(Role::out, "to", bfloat16, {s.count});
  all.push_back(s.declare("load_bfloat16", "", {to, from}, Store{to.at(lane), cast(float32, from(lane))},
                          fmt::format("$to = {};", widened(s.load_narrow(bfloat16, "$from")))));
  all.push_back(s.declare("store_bfloat16", "", {stored, a}, Store{stored.at(lane), cast(bfloat16, a(lane))},
                          fmt::format("_mm256_mask_storeu_epi16($to, {:#x}, {});", (1 << s.count) - 1, narrowed)));
  all.push_back(s.declare("round_to_bfloat16", "", {to, a}, Store{to.at(lane), cast(float32, cast(bfloat16, a(lane)))},
                          fmt::format("$to = {};", widened(narrowed))));

  const Var j{"j"};
  const Operand sum = s.in_register(Role::inout, "sum", float32), pixel = operand(Role::in, "pixel", bfloat16, {2});
  const Operand weights = operand(Role::in, "weights", bfloat16, {s.count, 2});
  all.push_back(
      s.declare("dot_bfloat16", "vdpbf16ps", {sum, pixel, weights},
                For{j, 2, {Reduce{Op::add, sum.at(lane), cast(float32, pixel(j)) * cast(float32, weights(lane, j))}}},
                fmt::format("$sum = _mm512_dpbf16_ps($sum, (__m512bh)@broadcast_word($pixel), (__m512bh){});",
                            s.load_words(int32, "$weights")),
                {broadcast_word_helper}));
}

}  // namespace convmill::x86
