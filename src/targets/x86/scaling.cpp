#include "targets/x86/scaling.h"

#include <fmt/core.h>

#include "lower/quantized.h"

namespace convmill::x86 {
namespace {

using namespace ir;
using enum DType;
using enum Role;

/// An operation that a helper of the same name does.
Instruction of_two(const Spelling& s, Op op, Interval second, std::vector<std::string> helpers) {
  const Operand to = s.in_register(out, "to", int32), a = s.in_register(in, "a", int32);
  const Operand b = s.in_register(in, "b", int32).within(second);
  const std::string name{info_of(op).spelling};
  return s.declare(name, "", {to, a, b}, Store{to.at(lane), apply(op, {a(lane), b(lane)})},
                   fmt::format("$to = @{}($a, $b);", name), std::move(helpers));
}

/// Even and odd lanes are multiplied apart, and bits 31 to 62 of each product moved to its own lane.
Instruction multiply_high_lanes(const Spelling& s) {
  return of_two(s, Op::multiply_high, {-INT32_MAX, INT32_MAX},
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
  return of_two(s, Op::round_shift, {0, 31},
                {fmt::format(R"(static inline __mVi @round_shift(__mVi a, __mVi bits) {{
  const __mVi half = _mm_V_srli_epi32(_mm_V_sllv_epi32(_mm_V_set1_epi32(1), bits), 1);
  const __mVi size = _mm_V_srlv_epi32(_mm_V_add_epi32(_mm_V_abs_epi32(a), half), bits);
  return {};
}})",
                             s.isa.is_avx512
                                 ? "_mm512_mask_sub_epi32(size, _mm512_movepi32_mask(a), _mm512_setzero_si512(), size)"
                                 : "_mm256_sign_epi32(size, a)")});
}

Instruction multiply_upper_lanes(const Spelling& s) {
  return of_two(s, Op::multiply_upper, Interval::of(int32),
                {fmt::format(R"(static inline __mVi @multiply_upper(__mVi a, __mVi b) {{
  const __mVi even = _mm_V_mul_epi32(a, b), odd = _mm_V_mul_epi32(_mm_V_shuffle_epi32(a, {0}), _mm_V_srli_epi64(b, 32));
  return {1};
}})",
                             s.isa.is_avx512 ? "_MM_PERM_DDBB" : "0xf5",
                             s.isa.is_avx512 ? "_mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_DDBB)"
                                             : "_mm256_blend_epi32(_mm256_shuffle_epi32(even, 0xf5), odd, 0xaa)")});
}

Instruction select_by_sign(const Spelling& s) {
  const Operand to = s.in_register(out, "to", int32), a = s.in_register(in, "a", int32);
  const Operand below = s.in_register(in, "below", int32), others = s.in_register(in, "others", int32);
  return s.declare("select_by_sign", "", {to, a, below, others},
                   Store{to.at(lane), select(less(a(lane), 0), below(lane), others(lane))},
                   s.isa.is_avx512 ? "$to = _mm512_mask_blend_epi32(_mm512_movepi32_mask($a), $others, $below);"
                                   : "$to = (__m256i)_mm256_blendv_ps((__m256)$others, (__m256)$below, (__m256)$a);");
}

/// A statement that stores the nearest byte to each lane of `$from`.
std::string saturating_store(const Spelling& s, DType dtype) {
  if (!s.isa.is_avx512) return fmt::format("@store_{}($to, $from, {});", name_of(dtype), s.count);
  const std::string bytes = dtype == int8 ? "_mm512_cvtsepi32_epi8($from)"
                                          : "_mm512_cvtusepi32_epi8(_mm512_max_epi32($from, _mm512_setzero_si512()))";
  return s.store_narrow(dtype, "$to", bytes);
}

/// Truncation rounds each sign's part, once the float just under a half is added. A NaN leaves both parts zero.
Instruction count_steps(const Spelling& s) {
  const Operand to = s.in_register(out, "to", int32), a = s.in_register(in, "a", float32);
  const Operand scale = operand(in, "scale", float32, {});
  return s.declare("count_steps", "", {to, a, scale}, Store{to.at(lane), steps_in(a(lane), scale())},
                   "$to = @count_steps($a, $scale);",
                   {fmt::format(R"(static inline __mVi @count_steps(__mV a, float scale) {{
  const __mV steps = _mm_V_div_ps(a, _mm_V_set1_ps(scale)), half = _mm_V_set1_ps(0.49999997f);
  const __mV above = _mm_V_min_ps(_mm_V_max_ps(steps, _mm_V_setzero_ps()), _mm_V_set1_ps({0}.0f));
  const __mV below = _mm_V_max_ps(_mm_V_min_ps(steps, _mm_V_setzero_ps()), _mm_V_set1_ps(-{0}.0f));
  return _mm_V_add_epi32(_mm_V_cvttps_epi32(_mm_V_add_ps(above, half)), _mm_V_cvttps_epi32(_mm_V_sub_ps(below, half)));
}})",
                                beyond_any_type)});
}

Instruction to_floats(const Spelling& s) {
  const Operand to = s.in_register(out, "to", float32), a = s.in_register(in, "a", int32);
  return s.declare("to_floats", "", {to, a}, Store{to.at(lane), cast(float32, a(lane))},
                   "$to = _mm_V_cvtepi32_ps($a);");
}

}  // namespace

void add_scaling(const Spelling& s, std::vector<Instruction>& all) {
  all.insert(all.end(), {multiply_upper_lanes(s), select_by_sign(s), multiply_high_lanes(s), round_shift_lanes(s),
                         count_steps(s), to_floats(s)});
}

void add_saturating_stores(const Spelling& s, std::vector<Instruction>& all) {
  for (const DType dtype : {int8, uint8}) {
    const Operand to = operand(out, "to", dtype, {s.count}), from = s.in_register(in, "from", int32);
    std::vector<std::string> helpers;
    if (!s.isa.is_avx512) {
      helpers.push_back(fmt::format(R"(static inline void @store_{}(void *to, __m256i a, size_t count) {{
  const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1));
  const __m128i bytes = _mm_pack{}_epi16(halves, halves);
  memcpy(to, &bytes, count);
}})",
                                    name_of(dtype), dtype == int8 ? "s" : "us"));
    }
    const std::string text = saturating_store(s, dtype);
    all.push_back(s.declare(fmt::format("saturate_{}", name_of(dtype)), "", {to, from},
                            Store{to.at(lane), saturate(from(lane), dtype)}, text, helpers));
    // On AVX2 that is also the quickest way to store what is in range.
    if (s.isa.is_avx512) continue;
    all.push_back(s.declare(fmt::format("pack_{}", name_of(dtype)), "", {to, from.within(Interval::of(dtype))},
                            Store{to.at(lane), cast(dtype, from(lane))}, text, helpers));
  }
}

}  // namespace convmill::x86
