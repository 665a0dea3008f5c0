#include <fmt/format.h>

#include "targets/cpu/functions.h"
#include "targets/x86/spelling.h"

namespace convmill::x86 {
namespace {

using namespace ir;
using enum DType;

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
bool is_half(const Spelling& s) { return s.is_avx512 && s.count <= s.isa.lanes / 2; }
std::string step_name(const Spelling& s, const std::string& name) { return is_half(s) ? name + "_half" : name; }

/// The operands stand in both orders, for AT&T's syntax and for -masm=intel.
std::string assembly_of(const Spelling& s, std::string_view mnemonic) {
  return fmt::format(
      R"(__asm__("{0} {{%{1}2, %{1}1, %{1}0|%{1}0, %{1}1, %{1}2}}" : "+{2}"(sum) : "{2}"(a), "{2}"(b));)", mnemonic,
      is_half(s) ? "t" : "", s.is_avx512 ? 'v' : 'x');
}

/// A step of VNNI. Its shorter encoding, for processors without AVX-512, has to be asked for.
std::string vnni_helper(const Spelling& s, const std::string& name, std::string_view operation) {
  if (s.is_avx512)
    return step_helper("__mVi", step_name(s, name), fmt::format("_mm512_{}_epi32(sum, a, b)", operation),
                       assembly_of(s, fmt::format("vp{}", operation)));
  return step_helper("__mVi", name, fmt::format("_mm256_{}_avx_epi32(sum, a, b)", operation),
                     assembly_of(s, fmt::format("%{{vex%}} vp{}", operation)));
}

std::string quads_helper(const Spelling& s) { return vnni_helper(s, "dot_quads", "dpbusd"); }

/// vpmaddwd has 32-bit sums; vpmaddubsw, the quicker way with bytes, would saturate.
std::string pairs_helper(const Spelling& s) {
  if (has_vnni(s.isa)) return vnni_helper(s, "dot_pairs", "dpwssd");
  constexpr std::string_view assembly = R"(__mVi products;
  __asm__("vpmaddwd {{%3, %2, %1|%1, %2, %3}}\n\tvpaddd {{%1, %0, %0|%0, %0, %1}}" : "+{0}"(sum), "={0}"(products) : "{0}"(a), "{0}"(b));)";
  return step_helper("__mVi", step_name(s, "dot_pairs"), "_mm_V_add_epi32(sum, _mm_V_madd_epi16(a, b))",
                     fmt::format(assembly, s.is_avx512 ? 'v' : 'x'));
}

std::string pairs_mnemonic(const Spelling& s) { return has_vnni(s.isa) ? "vpdpwssd" : "vpmaddwd"; }

Text dot(const Spelling& s, DType data) {
  if (data == float32)
    return {
        fmt::format("$sum = @{}($sum, _mm_V_set1_ps($pixel), {});", step_name(s, "add_product"),
                    s.load_words(float32, "$weights")),
        {step_helper("__mV", step_name(s, "add_product"), "_mm_V_fmadd_ps(a, b, sum)", assembly_of(s, "vfmadd231ps"))},
        "vfmadd231ps"};
  const bool in_pairs = data == int16;
  return {fmt::format("$sum = @{}($sum, @broadcast_word($pixel), {});",
                      step_name(s, in_pairs ? "dot_pairs" : "dot_quads"), s.load_words(int32, "$weights")),
          {in_pairs ? pairs_helper(s) : quads_helper(s), broadcast_word_helper},
          in_pairs ? pairs_mnemonic(s) : "vpdpbusd"};
}

/// One shuffle takes groups of channels to their 128 bits of the register, and another takes each channel's bytes to
/// its word.
Text dot_down(const Spelling& s, int64_t rows) {
  constexpr const char* from_16_lanes = R"(static inline __m512i @columns(const uint8_t *rows, int depth) {
  const __m512i quarters = _mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0);
  const int first = (int)(0x0c080400 | UINT64_C(0x80808080) >> 8 * depth << 8 * depth), next = 0x01010101;
  return _mm512_shuffle_epi8(_mm512_permutexvar_epi32(quarters, _mm512_loadu_si512(rows)),
                             _mm512_set4_epi32(first + 3 * next, first + 2 * next, first + next, first));
})";
  constexpr const char* from_8_lanes = R"(static inline __m256i @columns(const uint8_t *rows, int depth) {
  const __m256i halves = _mm256_set_epi32(7, 5, 3, 1, 6, 4, 2, 0);
  const int first = (int)(0x0c080400 | UINT64_C(0x80808080) >> 8 * depth << 8 * depth), next = 0x01010101;
  const __m128i words = _mm_set_epi32(first + 3 * next, first + 2 * next, first + next, first);
  return _mm256_shuffle_epi8(_mm256_permutevar8x32_epi32(_mm256_loadu_si256((const __m256i *)rows), halves),
                             _mm256_set_m128i(words, words));
})";
  return {fmt::format("$sum = @{}($sum, @columns($rows, {}), {});", step_name(s, "dot_quads"), rows,
                      s.load_words(int32, "$weights")),
          {quads_helper(s), s.is_avx512 ? from_16_lanes : from_8_lanes},
          "vpdpbusd"};
}

/// With zeros in the weights' upper halves, a dot product of pairs is one product: quicker than vpmulld.
Text multiply_add_short(const Spelling& s) {
  std::vector<std::string> helpers = s.load_helpers(int16);
  helpers.push_back(pairs_helper(s));
  return {fmt::format("$sum = @{}($sum, $a, _mm_V_cvtepu16_epi32({}));", step_name(s, "dot_pairs"),
                      s.load_narrow(int16, "$weights")),
          helpers, pairs_mnemonic(s)};
}

std::string_view suffix(DType dtype) { return is_float(dtype) ? "ps" : "epi32"; }

/// An expression that loads an element for each lane from `$from`.
std::string widened(const Spelling& s, DType dtype) {
  if (size_of(dtype) == 4) return s.load_words(dtype, "$from");
  return fmt::format("_mm_V_cvtep{}{}_epi32({})", dtype == uint8 ? 'u' : 'i', size_of(dtype) * 8,
                     s.load_narrow(dtype, "$from"));
}

Text load_repeated(const Spelling& s, const VectorOp& op) {
  const Spelling part{s.isa, (s.count / op.times - 1) * op.stride + 1};
  std::vector<int64_t> order(s.isa.lanes);
  for (int64_t k = 0; k < s.isa.lanes; ++k) order[s.isa.lanes - 1 - k] = k / op.times * op.stride;
  return {fmt::format(fmt::runtime(s.is_avx512 ? "$to = _mm512_permutexvar_{0}(_mm512_set_epi32({2}), {1});"
                                               : "$to = _mm256_permutevar8x32_{0}({1}, _mm256_set_epi32({2}));"),
                      suffix(op.dtype), widened(part, op.dtype), fmt::join(order, ", ")),
          part.load_helpers(op.dtype)};
}

/// The table is 64 words in four registers. Each lane picks its word, and turns its byte to the bottom.
Text look_up(const Spelling& s, DType dtype) {
  return {s.store(dtype, "$to", "@look_up($table, $index)"),
          {R"(static inline __m512i @look_up(const void *table, __m512i index) {
  const __m512i *part = (const __m512i *)table, word = _mm512_srli_epi32(index, 2);
  const __m512i low = _mm512_permutex2var_epi32(_mm512_loadu_si512(part), word, _mm512_loadu_si512(part + 1));
  const __m512i high = _mm512_permutex2var_epi32(_mm512_loadu_si512(part + 2), word, _mm512_loadu_si512(part + 3));
  const __m512i words = _mm512_mask_blend_epi32(_mm512_test_epi32_mask(index, _mm512_set1_epi32(128)), low, high);
  return _mm512_rorv_epi32(words, _mm512_slli_epi32(index, 3));
})"}};
}

/// vminps and vmaxps give their second operand if either is a NaN, so only the first needs a test. That of a constant
/// bound costs nothing.
Text extreme(const Spelling& s, const VectorOp& op) {
  const std::string_view name = info_of(op.op).spelling;
  if (op.kind == VectorOp::Kind::limit)
    return {fmt::format("$to = @{}_with($bound, $a);", name),
            {fmt::format(R"(static inline __mV @{0}_with(float bound, __mV a) {{
  return bound == bound ? _mm_V_{0}_ps(_mm_V_set1_ps(bound), a) : _mm_V_set1_ps(bound);
}})",
                         name)}};
  const std::string value =
      s.is_avx512 ? fmt::format("_mm512_mask_{}_ps(b, _mm512_cmp_ps_mask(b, b, _CMP_ORD_Q), b, a)", name)
                  : fmt::format("_mm256_or_ps(_mm256_{}_ps(b, a), _mm256_cmp_ps(b, b, _CMP_UNORD_Q))", name);
  return {fmt::format("$to = @{}_floats($a, $b);", name),
          {fmt::format("static inline __mV @{}_floats(__mV a, __mV b) {{\n  return {};\n}}", name, value)}};
}

std::optional<Text> applied(const Spelling& s, const VectorOp& op) {
  const auto of_two = [&](std::string_view function) {
    return Text{fmt::format("$to = _mm_V_{}_{}($a, $b);", function, suffix(op.dtype))};
  };
  switch (op.op) {
    case Op::sqrt: return Text{"$to = _mm_V_sqrt_ps($a);"};
    case Op::add: return of_two("add");
    case Op::subtract: return of_two("sub");
    case Op::multiply: return of_two(is_float(op.dtype) ? "mul" : "mullo");
    case Op::divide: return of_two("div");
    case Op::min: return is_float(op.dtype) ? extreme(s, op) : of_two("min");
    case Op::max: return is_float(op.dtype) ? extreme(s, op) : of_two("max");
    case Op::shift_right: return of_two("srav");
    default: return scaling_text(s, op);
  }
}

const cpu::Vocabulary vocabulary{.floats = "__mV",
                                 .integers = "__mVi",
                                 .splat = "_mm_V_set1_ps",
                                 .subtract = "_mm_V_sub_ps",
                                 .multiply = "_mm_V_mul_ps",
                                 .divide = "_mm_V_div_ps",
                                 .fma = "_mm_V_fmadd_ps",
                                 .min = "_mm_V_min_ps",
                                 .max = "_mm_V_max_ps",
                                 .splat_integer = "_mm_V_set1_epi32",
                                 .add_integers = "_mm_V_add_epi32",
                                 .subtract_integers = "_mm_V_sub_epi32",
                                 .shift_left = "_mm_V_slli_epi32",
                                 .shift_right = "_mm_V_srav_epi32",
                                 .as_integers = "_mm_V_castps_siV",
                                 .as_floats = "_mm_V_castsiV_ps"};

std::optional<Text> text_of(const Spelling& s, const VectorOp& op) {
  using Kind = VectorOp::Kind;
  if (const auto name = cpu::function_name(op))
    return Text{fmt::format("$to = @{}($a);", *name), cpu::function_helpers(*name, vocabulary)};
  if (op.kind != Kind::prefetch && (op.dtype == bfloat16 || op.dot.data == bfloat16)) return bfloat16_text(s, op);
  switch (op.kind) {
    case Kind::dot: return dot(s, op.dot.data);
    case Kind::dot_down: return dot_down(s, op.times);
    case Kind::fma: return Text{"$sum = _mm_V_fmadd_ps($a, $b, $sum);", {}, "vfmadd231ps"};
    case Kind::multiply_add:
      return is_float(op.dtype) ? std::optional{Text{"$to = _mm_V_fmadd_ps($a, $b, $c);"}} : std::nullopt;
    case Kind::multiply_add_short: return multiply_add_short(s);
    case Kind::look_up: return s.is_avx512 ? std::optional{look_up(s, op.dtype)} : std::nullopt;
    case Kind::broadcast: return Text{fmt::format("$to = _mm_V_set1_{}($value);", suffix(op.dtype))};
    case Kind::load: return Text{fmt::format("$to = {};", widened(s, op.dtype)), s.load_helpers(op.dtype)};
    case Kind::load_repeated: return load_repeated(s, op);
    case Kind::store: return Text{s.store(op.dtype, "$to", "$from")};
    case Kind::apply: return applied(s, op);
    case Kind::limit: return extreme(s, op);
    case Kind::transpose: return transpose_text(op);
    case Kind::reduce_run: return run_text(op);
    case Kind::prefetch:
      return Text{"_mm_prefetch((const char *)((uintptr_t)$start + (uintptr_t)($bytes)), _MM_HINT_T1);"};
    default: return scaling_text(s, op);
  }
}

}  // namespace

std::optional<Text> spell(const cpu::Isa& isa, const VectorOp& op) {
  const Spelling s{isa, op.count};
  std::optional<Text> text = text_of(s, op);
  if (text) text = s.finished(*std::move(text));
  return text;
}

}  // namespace convmill::x86
