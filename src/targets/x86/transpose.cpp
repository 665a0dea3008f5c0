#include <fmt/core.h>

#include "targets/x86/spelling.h"

namespace convmill::x86 {
namespace {

/// Three rounds of shuffles swap single floats, pairs and halves. Its sizes are constants wherever it is inlined.
constexpr const char* helper = R"(static inline __attribute__((always_inline)) void @transpose(
    float *to, ptrdiff_t to_stride, const float *from, ptrdiff_t from_stride, int rows, int columns) {
  const __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(rows), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  __m256 a[8], b[8];
#pragma GCC unroll 8
  for (int k = 0; k < 8; ++k) {
    const float *line = from + (k < columns ? k : 0) * from_stride;
    a[k] = rows == 8 ? _mm256_loadu_ps(line) : _mm256_maskload_ps(line, mask);
  }
#pragma GCC unroll 4
  for (int k = 0; k < 8; k += 2) {
    b[k] = _mm256_unpacklo_ps(a[k], a[k + 1]);
    b[k + 1] = _mm256_unpackhi_ps(a[k], a[k + 1]);
  }
#pragma GCC unroll 4
  for (int k = 0; k < 4; ++k) {
    a[2 * k] = _mm256_shuffle_ps(b[k + (k & 2)], b[k + (k & 2) + 2], 0x44);
    a[2 * k + 1] = _mm256_shuffle_ps(b[k + (k & 2)], b[k + (k & 2) + 2], 0xee);
  }
#pragma GCC unroll 8
  for (int k = 0; k < 8; ++k) {
    const __m256 line = k < 4 ? _mm256_permute2f128_ps(a[k % 4], a[k % 4 + 4], 0x20)
                              : _mm256_permute2f128_ps(a[k % 4], a[k % 4 + 4], 0x31);
    if (k < rows && columns == 8) _mm256_storeu_ps(to + k * to_stride, line);
    if (k < rows && columns < 8) memcpy(to + k * to_stride, &line, sizeof(float) * (size_t)columns);
  }
})";

}  // namespace

Text transpose_text(const VectorOp& op) {
  return {fmt::format("@transpose($to, $to.0, $from, $from.0, {}, {});", op.times, op.count), {helper}};
}

}  // namespace convmill::x86
