#include <fmt/format.h>

#include "targets/x86/spelling.h"

namespace convmill::x86 {
namespace {

using namespace ir;

/// Vectors meet first, then the lanes of what is left, and then the odd floats. `count` is a constant once it is
/// inlined.
std::string run_helper(std::string_view function, std::string_view scalar_step, std::string_view first_step = "") {
  return fmt::format(
      R"(static inline __attribute__((always_inline)) float @{0}_run(float a, const float *from, int count) {{
  float b;
  int k = 0;
  if (count >= 8) {{
    __m256 all = _mm256_loadu_ps(from);
    __m128 half;{2}
#pragma GCC unroll 8
    for (k = 8; k + 8 <= count; k += 8) all = _mm256_{0}_ps(all, _mm256_loadu_ps(from + k));
    half = _mm_{0}_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps(all, 1));
    half = _mm_{0}_ps(half, _mm_movehl_ps(half, half));
    b = _mm_cvtss_f32(_mm_{0}_ss(half, _mm_movehdup_ps(half)));
    a = {1};
  }}
  for (; k < count; ++k) b = from[k], a = {1};
  return a;
}})",
      function, scalar_step, first_step);
}

/// vmaxps can lose a NaN.
constexpr const char* search_for_nan = R"c(
    __m256 unordered = _mm256_cmp_ps(all, all, _CMP_UNORD_Q);
#pragma GCC unroll 8
    for (k = 8; k + 8 <= count; k += 8)
      unordered = _mm256_or_ps(unordered, _mm256_cmp_ps(_mm256_loadu_ps(from + k), all, _CMP_UNORD_Q));
    if (_mm256_movemask_ps(unordered)) return __builtin_nanf("");)c";

}  // namespace

Text run_text(const VectorOp& op) {
  const bool adds = op.op == Op::add;
  return {fmt::format("*$sum = @{}_run(*$sum, $from, {});", adds ? "add" : "max", op.count),
          {adds ? run_helper("add", "a + b") : run_helper("max", "a > b || a != a ? a : b", search_for_nan)}};
}

}  // namespace convmill::x86
