#include <fmt/core.h>

#include <algorithm>

#include "targets/x86/spelling.h"
#include "targets/x86/transpose.h"

namespace convmill::x86 {
namespace {

using namespace ir;
using enum DType;
using enum Role;

Expr wide(const Expr& narrow) { return cast(int32, narrow); }

/// A helper that adds the dot products within each lane to `sum`. gcc spills around these intrinsics and not around
/// the same step in assembly; with clang it is the reverse.
std::string dot_helper(const std::string& name, const std::string& intrinsics, const std::string& assembly) {
  return fmt::format(R"(static inline __mVi @{}(__mVi sum, __mVi a, __mVi b) {{
#if defined(__clang__) || !defined(__GNUC__)
  return {};
#else
  {}
  return sum;
#endif
}})",
                     name, intrinsics, assembly);
}

std::string vnni_helper(const std::string& name, std::string_view step) {
  return dot_helper(name, fmt::format("_mm512_{}_epi32(sum, a, b)", step),
                    fmt::format(R"(__asm__("vp{} %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));)", step));
}

/// vpmaddwd has 32-bit sums; vpmaddubsw, the quicker way with bytes, would saturate.
std::string pairs_helper(const Isa& isa) {
  if (isa.is_avx512) return vnni_helper("dot_pairs", "dpwssd");
  return dot_helper("dot_pairs", "_mm256_add_epi32(sum, _mm256_madd_epi16(a, b))",
                    R"(__m256i products;
  __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=x"(products) : "x"(a), "x"(b));)");
}

/// Each lane adds the dot product of one word of the pixel and its own word of weights.
Instruction dot(const Spelling& s, DType pixel_type, DType weight_type) {
  const int64_t depth = 4 / size_of(pixel_type);
  const Operand sum = s.in_register(inout, "sum", int32), pixel = operand(in, "pixel", pixel_type, {depth});
  const Operand weights = operand(in, "weights", weight_type, {s.count, depth});
  const Var j{"j"};
  const std::string name = depth == 2 ? "dot_pairs" : "dot_quads";
  return s.declare(name,
                   depth == 4        ? "vpdpbusd"
                   : s.isa.is_avx512 ? "vpdpwssd"
                                     : "vpmaddwd",
                   {sum, pixel, weights},
                   For{j, depth, {Reduce{Op::add, sum.at(lane), wide(pixel(j)) * wide(weights(lane, j))}}},
                   fmt::format("$sum = @{}($sum, @broadcast_word($pixel), {});", name, s.load_words(int32, "$weights")),
                   {depth == 2 ? pairs_helper(s.isa) : vnni_helper(name, "dpbusd"),
                    R"(static inline __mVi @broadcast_word(const void *from) {
  int32_t word;
  memcpy(&word, from, sizeof word);
  return _mm_V_set1_epi32(word);
})"});
}

/// With zeros in the weights' upper halves, a dot product of pairs is one product: quicker than vpmulld.
Instruction multiply_add_short(const Spelling& s) {
  const Operand sum = s.in_register(inout, "sum", int32), a = s.in_register(in, "a", int32).within(Interval::of(int16));
  const Operand weights = operand(in, "weights", int16, {s.count});
  std::vector<std::string> helpers = s.load_helpers(int16);
  helpers.push_back(pairs_helper(s.isa));
  return s.declare(
      "multiply_add_short", s.isa.is_avx512 ? "vpdpwssd" : "vpmaddwd", {sum, a, weights},
      Reduce{Op::add, sum.at(lane), a(lane) * wide(weights(lane))},
      fmt::format("$sum = @dot_pairs($sum, $a, _mm_V_cvtepu16_epi32({}));", s.load_narrow(int16, "$weights")), helpers);
}

Instruction fma_broadcast(const Spelling& s) {
  const Operand sum = s.in_register(inout, "sum", float32), pixel = operand(in, "pixel", float32, {});
  const Operand weights = operand(in, "weights", float32, {s.count});
  return s.declare(
      "fma_broadcast", "vfmadd231ps", {sum, pixel, weights}, Reduce{Op::add, sum.at(lane), pixel() * weights(lane)},
      fmt::format("$sum = _mm_V_fmadd_ps(_mm_V_set1_ps($pixel), {}, $sum);", s.load_words(float32, "$weights")));
}

Instruction fma(const Spelling& s) {
  const Operand sum = s.in_register(inout, "sum", float32), a = s.in_register(in, "a", float32),
                b = s.in_register(in, "b", float32);
  return s.declare("fma", "vfmadd231ps", {sum, a, b}, Reduce{Op::add, sum.at(lane), a(lane) * b(lane)},
                   "$sum = _mm_V_fmadd_ps($a, $b, $sum);");
}

Instruction multiply_add(const Spelling& s) {
  const Operand to = s.in_register(out, "to", float32), a = s.in_register(in, "a", float32),
                b = s.in_register(in, "b", float32), c = s.in_register(in, "c", float32);
  return s.declare("multiply_add", "", {to, a, b, c}, Store{to.at(lane), a(lane) * b(lane) + c(lane)},
                   "$to = _mm_V_fmadd_ps($a, $b, $c);");
}

DType lane_type(DType stored) { return is_float(stored) ? float32 : int32; }
std::string_view suffix(DType dtype) { return is_float(dtype) ? "ps" : "epi32"; }

Instruction broadcast(const Spelling& s, DType dtype) {
  const Operand to = s.in_register(out, "to", dtype), value = operand(in, "value", dtype, {});
  return s.declare(fmt::format("broadcast_{}", name_of(dtype)), "", {to, value}, Store{to.at(lane), value()},
                   fmt::format("$to = _mm_V_set1_{}($value);", suffix(dtype)));
}

Instruction load_lanes(const Spelling& s, DType dtype) {
  const Operand to = s.in_register(out, "to", lane_type(dtype)), from = operand(in, "from", dtype, {s.count});
  const std::string value = size_of(dtype) == 4 ? s.load_words(dtype, "$from")
                                                : fmt::format("_mm_V_cvtep{}{}_epi32({})", dtype == uint8 ? 'u' : 'i',
                                                              size_of(dtype) * 8, s.load_narrow(dtype, "$from"));
  return s.declare(fmt::format("load_{}", name_of(dtype)), "", {to, from},
                   Store{to.at(lane), cast(lane_type(dtype), from(lane))}, fmt::format("$to = {};", value),
                   s.load_helpers(dtype));
}

Instruction store_lanes(const Spelling& s, DType dtype) {
  const Operand to = operand(out, "to", dtype, {s.count}), from = s.in_register(in, "from", lane_type(dtype));
  return s.declare(fmt::format("store_{}", name_of(dtype)), "", {to, from}, Store{to.at(lane), cast(dtype, from(lane))},
                   s.store(dtype, "$to", "$from"));
}

Instruction binary(const Spelling& s, Op op, DType dtype, const std::string& function,
                   std::vector<std::string> helpers = {}) {
  const Operand to = s.in_register(out, "to", dtype), a = s.in_register(in, "a", dtype);
  Operand b = s.in_register(in, "b", dtype);
  if (op == Op::round_shift || op == Op::shift_right) b = b.within({0, 31});
  if (op == Op::multiply_high) b = b.within({-INT32_MAX, INT32_MAX});
  const bool is_intrinsic = helpers.empty();
  const std::string name = is_intrinsic ? fmt::format("{}_{}", function, suffix(dtype)) : function;
  return s.declare(name, "", {to, a, b}, Store{to.at(lane), apply(op, {a(lane), b(lane)})},
                   fmt::format("$to = {}{}($a, $b);", is_intrinsic ? "_mm_V_" : "@", name), std::move(helpers));
}

/// Even and odd lanes are multiplied apart, and bits 31 to 62 of each product moved to its own lane.
Instruction multiply_high_lanes(const Spelling& s) {
  return binary(s, Op::multiply_high, int32, "multiply_high",
                {fmt::format(R"(static inline __mVi @multiply_high(__mVi a, __mVi b) {{
  const __mVi half = _mm_V_set1_epi64{}(1 << 30);
  const __mVi even = _mm_V_srli_epi64(_mm_V_add_epi64(_mm_V_mul_epi32(a, b), half), 31);
  const __mVi odd = _mm_V_add_epi64(_mm_V_mul_epi32(_mm_V_srli_epi64(a, 32), _mm_V_srli_epi64(b, 32)), half);
  return {};
}})",
                             s.isa.is_avx512 ? "" : "x",
                             s.isa.is_avx512 ? "_mm512_mask_blend_epi32(0xaaaa, even, _mm512_add_epi64(odd, odd))"
                                             : "_mm256_blend_epi32(even, _mm256_add_epi64(odd, odd), 0xaa)")});
}

/// Rounds the magnitude, which as an unsigned number cannot overflow, and gives the sign back.
Instruction round_shift_lanes(const Spelling& s) {
  return binary(s, Op::round_shift, int32, "round_shift",
                {fmt::format(R"(static inline __mVi @round_shift(__mVi a, __mVi bits) {{
  const __mVi half = _mm_V_srli_epi32(_mm_V_sllv_epi32(_mm_V_set1_epi32(1), bits), 1);
  const __mVi size = _mm_V_srlv_epi32(_mm_V_add_epi32(_mm_V_abs_epi32(a), half), bits);
  return {};
}})",
                             s.isa.is_avx512
                                 ? "_mm512_mask_sub_epi32(size, _mm512_movepi32_mask(a), _mm512_setzero_si512(), size)"
                                 : "_mm256_sign_epi32(size, a)")});
}

void add_instructions(const Spelling& s, std::vector<Instruction>& all) {
  all.insert(all.end(), {fma_broadcast(s), fma(s), multiply_add(s), dot(s, int16, int16), multiply_add_short(s)});
  if (s.isa.is_avx512) all.push_back(dot(s, uint8, int8));
  for (const DType dtype : {float32, int32}) all.push_back(broadcast(s, dtype));
  for (const DType dtype : {float32, int32, int16, int8, uint8})
    all.insert(all.end(), {load_lanes(s, dtype), store_lanes(s, dtype)});
  for (const DType dtype : {float32, int32}) {
    all.insert(all.end(), {binary(s, Op::add, dtype, "add"), binary(s, Op::subtract, dtype, "sub"),
                           binary(s, Op::multiply, dtype, is_float(dtype) ? "mul" : "mullo"),
                           binary(s, Op::min, dtype, "min"), binary(s, Op::max, dtype, "max")});
  }
  all.insert(all.end(), {binary(s, Op::divide, float32, "div"), binary(s, Op::shift_right, int32, "srav"),
                         multiply_high_lanes(s), round_shift_lanes(s)});
}

Isa with_instructions(Isa isa) {
  for (int64_t count = isa.lanes; count > 0; --count) add_instructions({isa, count}, isa.instructions);
  for (int64_t rows = transpose_side; rows > 0; --rows)
    for (int64_t columns = transpose_side; columns > 0; --columns)
      isa.instructions.push_back(transpose_block(rows, columns));
  for (const DType dtype : {float32, int16, int8}) {
    isa.instructions.push_back(
        {.name = fmt::format("x86.prefetch_{}", name_of(dtype)),
         .operands = {operand(in, "start", dtype, {1}), operand(in, "bytes", int32, {})},
         .text = "_mm_prefetch((const char *)((uintptr_t)$start + (uintptr_t)($bytes)), _MM_HINT_T1);"});
  }
  return isa;
}

}  // namespace

const Instruction& Isa::prefetch(DType dtype) const {
  return *std::ranges::find(instructions, fmt::format("x86.prefetch_{}", name_of(dtype)), &Instruction::name);
}

const Isa& avx2() {
  static const Isa isa = with_instructions({"avx2", 8, 16, {"ymm", "__m256", "__m256i"}, false});
  return isa;
}

const Isa& avx512() {
  static const Isa isa = with_instructions({"avx512", 16, 32, {"zmm", "__m512", "__m512i"}, true});
  return isa;
}

}  // namespace convmill::x86
