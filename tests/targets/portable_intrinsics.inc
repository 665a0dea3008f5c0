/* x86 intrinsics in portable C, for testing the text of instructions that this CPU lacks: SIMDe's, and below them the
   ones that SIMDe 0.7 does not have. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/fma.h>
#include <string.h>

static inline void copy_masked(void *to, const void *from, uint64_t mask, size_t size) {
  for (size_t k = 0; k < 64; ++k)
    if (mask >> k & 1) memcpy((char *)to + k * size, (const char *)from + k * size, size);
}

#define MASKED_LOAD(type, size, mask, from) ({ type v_; memset(&v_, 0, sizeof v_); copy_masked(&v_, from, mask, size); v_; })
#define MASKED_STORE(size, to, mask, value) ({ __auto_type v_ = value; copy_masked(to, &v_, mask, size); })
#define CONVERT(type, to, from, value) ({ \
  __auto_type v_ = value; from in_[16]; to out_[16]; type r_; \
  _Static_assert(sizeof v_ == sizeof in_ && sizeof r_ == sizeof out_, "16 lanes"); \
  memcpy(in_, &v_, sizeof in_); \
  for (int k_ = 0; k_ < 16; ++k_) out_[k_] = (to)in_[k_]; \
  memcpy(&r_, out_, sizeof r_); r_; })

#define _mm512_maskz_loadu_ps(...) MASKED_LOAD(__m512, 4, __VA_ARGS__)
#define _mm512_maskz_loadu_epi32(...) MASKED_LOAD(__m512i, 4, __VA_ARGS__)
#define _mm512_maskz_loadu_epi16(...) MASKED_LOAD(__m512i, 2, __VA_ARGS__)
#define _mm512_maskz_loadu_epi8(...) MASKED_LOAD(__m512i, 1, __VA_ARGS__)
#define _mm256_maskz_loadu_epi16(...) MASKED_LOAD(__m256i, 2, __VA_ARGS__)
#define _mm_maskz_loadu_epi8(...) MASKED_LOAD(__m128i, 1, __VA_ARGS__)
#define _mm512_mask_storeu_ps(...) MASKED_STORE(4, __VA_ARGS__)
#define _mm512_mask_storeu_epi32(...) MASKED_STORE(4, __VA_ARGS__)
#define _mm256_mask_storeu_epi16(...) MASKED_STORE(2, __VA_ARGS__)
#define _mm_mask_storeu_epi8(...) MASKED_STORE(1, __VA_ARGS__)
#define _mm512_cvtepi8_epi32(a) CONVERT(__m512i, int32_t, int8_t, a)
#define _mm512_cvtepu8_epi32(a) CONVERT(__m512i, int32_t, uint8_t, a)
#define _mm512_cvtepi16_epi32(a) CONVERT(__m512i, int32_t, int16_t, a)
#define _mm512_cvtepu16_epi32(a) CONVERT(__m512i, int32_t, uint16_t, a)
#define _mm512_cvtepi32_epi8(a) CONVERT(__m128i, int8_t, int32_t, a)
#define _mm512_cvtepi32_epi16(a) CONVERT(__m256i, int16_t, int32_t, a)
#define _mm512_cvtepi32_ps(a) CONVERT(__m512, float, int32_t, a)
#define _mm512_cvttps_epi32(a) CONVERT(__m512i, int32_t, float, a)
typedef int32_t lanes16 __attribute__((vector_size(64)));
#define _mm512_srav_epi32(a, b) ((__m512i)((lanes16)(a) >> (lanes16)(b)))

#define LIMITED(a, low, high) _mm512_min_epi32(_mm512_max_epi32(a, _mm512_set1_epi32(low)), _mm512_set1_epi32(high))
#undef _mm512_cvtsepi32_epi8
#define _mm512_cvtsepi32_epi8(a) _mm512_cvtepi32_epi8(LIMITED(a, -128, 127))
#define _mm512_cvtusepi32_epi8(a) _mm512_cvtepi32_epi8(_mm512_min_epu32(a, _mm512_set1_epi32(255)))
#define _MM_PERM_DDBB 0xf5
#define _mm512_shuffle_epi32(a, order) ({ \
  const lanes16 from_ = (lanes16)(a); lanes16 to_; \
  for (int k_ = 0; k_ < 16; ++k_) to_[k_] = from_[k_ / 4 * 4 + ((order) >> k_ % 4 * 2 & 3)]; \
  (__m512i)to_; })
#define _mm512_mask_shuffle_epi32(kept, mask, ...) _mm512_mask_blend_epi32(mask, kept, _mm512_shuffle_epi32(__VA_ARGS__))

typedef uint32_t words16 __attribute__((vector_size(64)));
#define __m512bh words16
/* A subnormal number becomes zero, and a NaN stays one. */
static inline __m256i _mm512_cvtneps_pbh(__m512 a) {
  words16 w = (words16)a;
  for (int k = 0; k < 16; ++k) {
    const uint32_t size = w[k] & 0x7fffffff;
    w[k] = size < 0x800000 ? w[k] - size : size > 0x7f800000 ? w[k] | 0x400000 : w[k] + 0x7fff + (w[k] >> 16 & 1);
  }
  return _mm512_cvtepi32_epi16(w >> 16);
}
#define _mm512_cvtne2ps_pbh(upper, lower) \
  _mm512_inserti64x4(_mm512_castsi256_si512(_mm512_cvtneps_pbh(lower)), _mm512_cvtneps_pbh(upper), 1)
#define _mm512_dpbf16_ps(sum, a, b) \
  ((sum) + (__m512)((a) >> 16 << 16) * (__m512)((b) >> 16 << 16) + (__m512)((a) << 16) * (__m512)((b) << 16))

#define DOT_PRODUCTS(sum, a, b, of_a, of_b) ({ \
  __auto_type s_ = sum; const __auto_type a_ = a; const __auto_type b_ = b; \
  uint32_t sums_[sizeof s_ / 4]; of_a as_[sizeof s_ / sizeof(of_a)]; of_b bs_[sizeof s_ / sizeof(of_a)]; \
  memcpy(sums_, &s_, sizeof s_); memcpy(as_, &a_, sizeof s_); memcpy(bs_, &b_, sizeof s_); \
  for (size_t k_ = 0; k_ < sizeof s_ / sizeof(of_a); ++k_) sums_[k_ * sizeof(of_a) / 4] += (uint32_t)(as_[k_] * bs_[k_]); \
  memcpy(&s_, sums_, sizeof s_); s_; })
#define _mm256_dpbusd_avx_epi32(...) DOT_PRODUCTS(__VA_ARGS__, uint8_t, int8_t)
#define _mm256_dpwssd_avx_epi32(...) DOT_PRODUCTS(__VA_ARGS__, int16_t, int16_t)

#define __mmask16 uint16_t
#undef _mm512_madd_epi16 /* SIMDe's has the wrong parameters */
#define _mm512_madd_epi16 simde_mm512_madd_epi16

/* SIMDe's versions read the lanes that are masked off. */
#undef _mm256_maskload_ps
#define _mm256_maskload_ps(from, mask) MASKED_LOAD(__m256, 4, _mm256_movemask_ps(_mm256_castsi256_ps(mask)), from)
#undef _mm256_maskload_epi32
#define _mm256_maskload_epi32(from, mask) _mm256_castps_si256(_mm256_maskload_ps(from, mask))
