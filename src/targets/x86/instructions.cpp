#include <fmt/format.h>

#include <algorithm>

#include "targets/x86/bfloat16.h"
#include "targets/x86/functions.h"
#include "targets/x86/runs.h"
#include "targets/x86/scaling.h"
#include "targets/x86/spelling.h"
#include "targets/x86/transpose.h"

namespace convmill::x86 {
namespace {

using namespace ir;
using enum DType;
using enum Role;

Expr wide(const Expr& narrow) { return cast(int32, narrow); }

/// A helper that adds products to `sum`. gcc spills around these intrinsics and not around
/// the same step in assembly; with clang it is the reverse.
std::string step_helper(std::string_view type, const std::string& name, const std::string& intrinsics,
                        const std::string& assembly) {
  return fmt::format(R"(static inline {0} @{1}({0} sum, {0} a, {0} b) {{
#if defined(__clang__) || !defined(__GNUC__)
  return {2};
#else
  {3}
  return sum;
#endif
}})",
                     type, name, intrinsics, assembly);
}

/// Zen 4 takes half as long over the lower half of a register, and a short vector needs no more.
bool is_half(const Spelling& s) { return s.isa.is_avx512 && s.count <= s.isa.lanes / 2; }
std::string step_name(const Spelling& s, const std::string& name) { return is_half(s) ? name + "_half" : name; }

std::string assembly_of(const Spelling& s, std::string_view mnemonic) {
  return fmt::format(R"(__asm__("{0} %{1}2, %{1}1, %{1}0" : "+v"(sum) : "v"(a), "v"(b));)", mnemonic,
                     is_half(s) ? "t" : "");
}

std::string quads_helper(const Spelling& s) {
  return step_helper("__mVi", step_name(s, "dot_quads"), "_mm512_dpbusd_epi32(sum, a, b)", assembly_of(s, "vpdpbusd"));
}

/// vpmaddwd has 32-bit sums; vpmaddubsw, the quicker way with bytes, would saturate.
std::string pairs_helper(const Spelling& s) {
  if (s.isa.is_avx512)
    return step_helper("__mVi", step_name(s, "dot_pairs"), "_mm512_dpwssd_epi32(sum, a, b)",
                       assembly_of(s, "vpdpwssd"));
  return step_helper("__mVi", "dot_pairs", "_mm256_add_epi32(sum, _mm256_madd_epi16(a, b))",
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
                   fmt::format("$sum = @{}($sum, @broadcast_word($pixel), {});", step_name(s, name),
                               s.load_words(int32, "$weights")),
                   {depth == 2 ? pairs_helper(s) : quads_helper(s), broadcast_word_helper});
}

/// The same where each lane has a channel of its own, from the first `depth` of four short rows. One shuffle takes
/// groups of channels to their quarter of the register, and another takes each channel's bytes to its word.
Instruction dot_down(const Spelling& s, int64_t depth) {
  const Operand sum = s.in_register(inout, "sum", int32), rows = operand(in, "rows", uint8, {4, s.isa.lanes});
  const Operand weights = operand(in, "weights", int8, {s.count, 4});
  const Var j{"j"};
  return s.declare(fmt::format("dot_down_{}", depth), "vpdpbusd", {sum, rows, weights},
                   For{j, depth, {Reduce{Op::add, sum.at(lane), wide(rows(j, lane)) * wide(weights(lane, j))}}},
                   fmt::format("$sum = @{}($sum, @columns($rows, {}), {});", step_name(s, "dot_quads"), depth,
                               s.load_words(int32, "$weights")),
                   {quads_helper(s), R"(static inline __m512i @columns(const uint8_t *rows, int depth) {
  const __m512i quarters = _mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0);
  const int first = (int)(0x0c080400 | UINT64_C(0x80808080) >> 8 * depth << 8 * depth), next = 0x01010101;
  return _mm512_shuffle_epi8(_mm512_permutexvar_epi32(quarters, _mm512_loadu_si512(rows)),
                             _mm512_set4_epi32(first + 3 * next, first + 2 * next, first + next, first));
})"});
}

/// With zeros in the weights' upper halves, a dot product of pairs is one product: quicker than vpmulld.
Instruction multiply_add_short(const Spelling& s) {
  const Operand sum = s.in_register(inout, "sum", int32), a = s.in_register(in, "a", int32).within(Interval::of(int16));
  const Operand weights = operand(in, "weights", int16, {s.count});
  std::vector<std::string> helpers = s.load_helpers(int16);
  helpers.push_back(pairs_helper(s));
  return s.declare("multiply_add_short", s.isa.is_avx512 ? "vpdpwssd" : "vpmaddwd", {sum, a, weights},
                   Reduce{Op::add, sum.at(lane), a(lane) * wide(weights(lane))},
                   fmt::format("$sum = @{}($sum, $a, _mm_V_cvtepu16_epi32({}));", step_name(s, "dot_pairs"),
                               s.load_narrow(int16, "$weights")),
                   helpers);
}

Instruction fma_broadcast(const Spelling& s) {
  const Operand sum = s.in_register(inout, "sum", float32), pixel = operand(in, "pixel", float32, {});
  const Operand weights = operand(in, "weights", float32, {s.count});
  return s.declare(
      "fma_broadcast", "vfmadd231ps", {sum, pixel, weights}, Reduce{Op::add, sum.at(lane), pixel() * weights(lane)},
      fmt::format("$sum = @{}($sum, _mm_V_set1_ps($pixel), {});", step_name(s, "add_product"),
                  s.load_words(float32, "$weights")),
      {step_helper("__mV", step_name(s, "add_product"), "_mm_V_fmadd_ps(a, b, sum)", assembly_of(s, "vfmadd231ps"))});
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

/// An expression that loads an element for each lane from `$from`.
std::string widened(const Spelling& s, DType dtype) {
  if (size_of(dtype) == 4) return s.load_words(dtype, "$from");
  return fmt::format("_mm_V_cvtep{}{}_epi32({})", dtype == uint8 ? 'u' : 'i', size_of(dtype) * 8,
                     s.load_narrow(dtype, "$from"));
}

Instruction load_lanes(const Spelling& s, DType dtype) {
  const Operand to = s.in_register(out, "to", lane_type(dtype)), from = operand(in, "from", dtype, {s.count});
  return s.declare(fmt::format("load_{}", name_of(dtype)), "", {to, from},
                   Store{to.at(lane), cast(lane_type(dtype), from(lane))}, fmt::format("$to = {};", widened(s, dtype)),
                   s.load_helpers(dtype));
}

Instruction store_lanes(const Spelling& s, DType dtype) {
  const Operand to = operand(out, "to", dtype, {s.count}), from = s.in_register(in, "from", lane_type(dtype));
  return s.declare(fmt::format("store_{}", name_of(dtype)), "", {to, from}, Store{to.at(lane), cast(dtype, from(lane))},
                   s.store(dtype, "$to", "$from"));
}

/// Elements `step` apart each go to `times` neighbouring lanes, as the outputs of narrow groups read them.
Instruction load_repeated(const Spelling& s, DType dtype, int64_t times, int64_t step) {
  const Spelling part{s.isa, (s.count / times - 1) * step + 1};
  const Operand to = s.in_register(out, "to", lane_type(dtype)), from = operand(in, "from", dtype, {part.count});
  std::vector<int64_t> order(s.isa.lanes);
  for (int64_t k = 0; k < s.isa.lanes; ++k) order[s.isa.lanes - 1 - k] = k / times * step;
  return s.declare(
      fmt::format("load_{}_{}_times{}", name_of(dtype), times, step > 1 ? "_apart" : ""), "", {to, from},
      Store{to.at(lane), cast(lane_type(dtype), from(lane / times * step))},
      fmt::format(fmt::runtime(s.isa.is_avx512 ? "$to = _mm512_permutexvar_{0}(_mm512_set_epi32({2}), {1});"
                                               : "$to = _mm256_permutevar8x32_{0}({1}, _mm256_set_epi32({2}));"),
                  suffix(dtype), widened(part, dtype), fmt::join(order, ", ")),
      part.load_helpers(dtype));
}

/// The table is 64 words in four registers. Each lane picks its word, and turns its byte to the bottom.
Instruction look_up(const Spelling& s, DType dtype) {
  const Operand to = operand(out, "to", dtype, {s.count}), table = operand(in, "table", dtype, {256});
  const Operand index = s.in_register(in, "index", int32).within({0, 255});
  return s.declare(fmt::format("look_up_{}", name_of(dtype)), "", {to, table, index},
                   Store{to.at(lane), table(index(lane))}, s.store(dtype, "$to", "@look_up($table, $index)"),
                   {R"(static inline __m512i @look_up(const void *table, __m512i index) {
  const __m512i *part = (const __m512i *)table, word = _mm512_srli_epi32(index, 2);
  const __m512i low = _mm512_permutex2var_epi32(_mm512_loadu_si512(part), word, _mm512_loadu_si512(part + 1));
  const __m512i high = _mm512_permutex2var_epi32(_mm512_loadu_si512(part + 2), word, _mm512_loadu_si512(part + 3));
  const __m512i words = _mm512_mask_blend_epi32(_mm512_test_epi32_mask(index, _mm512_set1_epi32(128)), low, high);
  return _mm512_rorv_epi32(words, _mm512_slli_epi32(index, 3));
})"});
}

Instruction binary(const Spelling& s, Op op, DType dtype, const std::string& function) {
  const Operand to = s.in_register(out, "to", dtype), a = s.in_register(in, "a", dtype);
  Operand b = s.in_register(in, "b", dtype);
  if (op == Op::shift_right) b = b.within({0, 31});
  const std::string name = fmt::format("{}_{}", function, suffix(dtype));
  return s.declare(name, "", {to, a, b}, Store{to.at(lane), apply(op, {a(lane), b(lane)})},
                   fmt::format("$to = _mm_V_{}($a, $b);", name));
}

void add_instructions(const Spelling& s, std::vector<Instruction>& all) {
  all.insert(all.end(), {fma_broadcast(s), fma(s), multiply_add(s), dot(s, int16, int16), multiply_add_short(s)});
  if (s.isa.is_avx512)
    all.insert(all.end(), {dot(s, uint8, int8), dot_down(s, 1), dot_down(s, 2), dot_down(s, 3), dot_down(s, 4),
                           look_up(s, int8), look_up(s, uint8)});
  for (const DType dtype : {float32, int32}) all.push_back(broadcast(s, dtype));
  add_saturating_stores(s, all);
  for (const DType dtype : {float32, int32, int16, int8, uint8})
    all.insert(all.end(), {load_lanes(s, dtype), store_lanes(s, dtype)});
  for (const int64_t times : {2, 4}) {
    for (const DType dtype : {float32, int8, uint8})
      if (s.count % times == 0) all.push_back(load_repeated(s, dtype, times, 1));
  }
  for (const int64_t width : {2, 4, 8})
    if (s.count % width == 0 && s.count > width) all.push_back(load_repeated(s, float32, width, width));
  add_scaling(s, all);
  add_functions(s, all);
  for (const DType dtype : {float32, int32}) {
    all.insert(all.end(), {binary(s, Op::add, dtype, "add"), binary(s, Op::subtract, dtype, "sub"),
                           binary(s, Op::multiply, dtype, is_float(dtype) ? "mul" : "mullo"),
                           binary(s, Op::min, dtype, "min"), binary(s, Op::max, dtype, "max")});
  }
  all.insert(all.end(), {binary(s, Op::divide, float32, "div"), binary(s, Op::shift_right, int32, "srav")});
}

Isa with_instructions(Isa isa) {
  for (int64_t count = isa.lanes; count > 0; --count) add_instructions({isa, count}, isa.instructions);
  for (int64_t rows = transpose_side; rows > 0; --rows)
    for (int64_t columns = transpose_side; columns > 0; --columns)
      isa.instructions.push_back(transpose_block(rows, columns));
  add_run_reductions(isa.instructions);
  for (const DType dtype : {float32, bfloat16, int16, int8}) {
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

const Isa& avx512_bf16() {
  static const Isa isa = [] {
    Isa wider = avx512();
    std::vector<Instruction> more;
    for (int64_t count = wider.lanes; count > 0; --count) add_bfloat16({wider, count}, more);
    wider.instructions.insert(wider.instructions.begin(), more.begin(), more.end());
    return wider;
  }();
  return isa;
}

}  // namespace convmill::x86
