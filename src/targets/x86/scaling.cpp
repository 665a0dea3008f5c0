#include <fmt/core.h>

#include "lower/quantized.h"
#include "targets/x86/spelling.h"

namespace convmill::x86 {
namespace {

using namespace ir;
using enum DType;

/// An operation that a helper of the same name does.
Text of_two(Op op, std::vector<std::string> helpers) {
  return {fmt::format("$to = @{}($a, $b);", info_of(op).spelling), std::move(helpers)};
}

/// Even and odd lanes are multiplied apart, and bits 31 to 62 of each product moved to its own lane.
Text multiply_high_lanes(const Spelling& s) {
  return of_two(Op::multiply_high,
                {fmt::format(R"(static inline __mVi @multiply_high(__mVi a, __mVi b) {{
  const __mVi half = _mm_V_set1_epi64{}(1 << 30);
  const __mVi even = _mm_V_srli_epi64(_mm_V_add_epi64(_mm_V_mul_epi32(a, b), half), 31);
  const __mVi odd = _mm_V_add_epi64(_mm_V_mul_epi32(_mm_V_srli_epi64(a, 32), _mm_V_srli_epi64(b, 32)), half);
  return {};
}})",
                             s.is_avx512 ? "" : "x",
                             s.is_avx512 ? "_mm512_mask_blend_epi32(0xaaaa, even, _mm512_add_epi64(odd, odd))"
                                         : "_mm256_blend_epi32(even, _mm256_add_epi64(odd, odd), 0xaa)")});
}

/// Rounds the magnitude, which as an unsigned number cannot overflow, and gives the sign back.
Text round_shift_lanes(const Spelling& s) {
  return of_two(
      Op::round_shift,
      {fmt::format(R"(static inline __mVi @round_shift(__mVi a, __mVi bits) {{
  const __mVi half = _mm_V_srli_epi32(_mm_V_sllv_epi32(_mm_V_set1_epi32(1), bits), 1);
  const __mVi size = _mm_V_srlv_epi32(_mm_V_add_epi32(_mm_V_abs_epi32(a), half), bits);
  return {};
}})",
                   s.is_avx512 ? "_mm512_mask_sub_epi32(size, _mm512_movepi32_mask(a), _mm512_setzero_si512(), size)"
                               : "_mm256_sign_epi32(size, a)")});
}

Text multiply_upper_lanes(const Spelling& s) {
  return of_two(Op::multiply_upper,
                {fmt::format(R"(static inline __mVi @multiply_upper(__mVi a, __mVi b) {{
  const __mVi even = _mm_V_mul_epi32(a, b), odd = _mm_V_mul_epi32(_mm_V_shuffle_epi32(a, {0}), _mm_V_srli_epi64(b, 32));
  return {1};
}})",
                             s.is_avx512 ? "_MM_PERM_DDBB" : "0xf5",
                             s.is_avx512 ? "_mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_DDBB)"
                                         : "_mm256_blend_epi32(_mm256_shuffle_epi32(even, 0xf5), odd, 0xaa)")});
}

Text select_by_sign(const Spelling& s) {
  return {s.is_avx512 ? "$to = _mm512_mask_blend_epi32(_mm512_movepi32_mask($a), $others, $below);"
                      : "$to = (__m256i)_mm256_blendv_ps((__m256)$others, (__m256)$below, (__m256)$a);"};
}

/// Stores the nearest byte to each lane.
Text saturating_store(const Spelling& s, DType dtype) {
  if (s.is_avx512)
    return {s.store_narrow(dtype, "$to",
                           dtype == int8 ? "_mm512_cvtsepi32_epi8($from)"
                                         : "_mm512_cvtusepi32_epi8(_mm512_max_epi32($from, _mm512_setzero_si512()))")};
  return {fmt::format("@store_{}($to, $from, {});", name_of(dtype), s.count),
          {fmt::format(R"(static inline void @store_{}(void *to, __m256i a, size_t count) {{
  const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1));
  const __m128i bytes = _mm_pack{}_epi16(halves, halves);
  memcpy(to, &bytes, count);
}})",
                       name_of(dtype), dtype == int8 ? "s" : "us")}};
}

/// A NaN leaves both signs' parts zero. Truncation rounds each, once the float just under a half is added; and a sum
/// with 1.5 * 2^23 has no fraction, and takes ties to even.
Text count_steps(Op rounding) {
  const bool to_even = rounding == Op::rint;
  const std::string_view name = to_even ? "count_steps_to_even" : "count_steps";
  return {
      fmt::format("$to = @{}($a, $scale);", name),
      {fmt::format(R"(static inline __mVi @{1}(__mV a, float scale) {{
  const __mV steps = _mm_V_div_ps(a, _mm_V_set1_ps(scale)), bias = _mm_V_set1_ps({2}f);
  const __mV above = _mm_V_min_ps(_mm_V_max_ps(steps, _mm_V_setzero_ps()), _mm_V_set1_ps({0}.0f));
  const __mV below = _mm_V_max_ps(_mm_V_min_ps(steps, _mm_V_setzero_ps()), _mm_V_set1_ps(-{0}.0f));
  return {3};
}})",
                   beyond_any_type, name, to_even ? "12582912.0" : "0.49999997",
                   to_even ? "_mm_V_cvttps_epi32(_mm_V_sub_ps(_mm_V_add_ps(_mm_V_add_ps(above, below), bias), bias))"
                           : "_mm_V_add_epi32(_mm_V_cvttps_epi32(_mm_V_add_ps(above, bias)), "
                             "_mm_V_cvttps_epi32(_mm_V_sub_ps(below, bias)))")}};
}

}  // namespace

std::optional<Text> scaling_text(const Spelling& s, const VectorOp& op) {
  using Kind = VectorOp::Kind;
  switch (op.kind) {
    case Kind::select_by_sign: return select_by_sign(s);
    case Kind::count_steps: return count_steps(op.op);
    case Kind::to_floats: return Text{"$to = _mm_V_cvtepi32_ps($a);"};
    case Kind::store_saturated: return saturating_store(s, op.dtype);
    // On AVX2 that is also the quickest way to store what is in range.
    case Kind::store_in_range: return s.is_avx512 ? std::nullopt : std::optional{saturating_store(s, op.dtype)};
    case Kind::apply:
      if (op.op == Op::multiply_upper) return multiply_upper_lanes(s);
      return op.op == Op::multiply_high ? multiply_high_lanes(s) : round_shift_lanes(s);
    default: return {};
  }
}

}  // namespace convmill::x86
