#include "targets/x86/spelling.h"

#include <fmt/format.h>

namespace convmill::x86 {
namespace {

std::string with_width(std::string text, int64_t bits) {
  for (const std::string_view stem : {"_mm_", "__m", "si"}) {
    const std::string mark = std::string{stem} + "V";
    const std::string wide = fmt::format("{}{}", stem == "_mm_" ? "_mm" : stem, bits);
    for (size_t at = 0; (at = text.find(mark, at)) != std::string::npos;) text.replace(at, mark.size(), wide);
  }
  return text;
}

std::string bit_mask(int64_t count) { return fmt::format("{:#x}", (1 << count) - 1); }

std::string vector_mask(int64_t count) {
  std::vector<int> lanes(8);
  std::fill_n(lanes.begin(), count, -1);
  return fmt::format("_mm256_setr_epi32({})", fmt::join(lanes, ", "));
}

/// AVX2 has no truncating store, so the low parts of the lanes are gathered at the bottom of the register first.
std::string gather_low_parts(DType dtype, const std::string& value) {
  const bool bytes = size_of(dtype) == 1;
  return fmt::format(
      "_mm256_castsi256_si128(_mm256_permutevar8x32_epi32(_mm256_shuffle_epi8({}, _mm256_set1_epi64x({})), "
      "_mm256_setr_epi32({}, 0, 0, 0, 0)))",
      value, bytes ? "0x0c080400" : "0x0d0c090805040100", bytes ? "0, 4, 0, 0" : "0, 1, 4, 5");
}

}  // namespace

Text Spelling::finished(Text text) const {
  for (std::string& helper : text.helpers) helper = with_width(std::move(helper), isa.lanes * 32);
  text.code = with_width(std::move(text.code), isa.lanes * 32);
  return text;
}

std::string Spelling::load_words(DType dtype, const std::string& pointer) const {
  if (count == isa.lanes)
    return is_float(dtype) ? fmt::format("_mm_V_loadu_ps({})", pointer)
                           : fmt::format("_mm_V_loadu_siV((const __mVi *){})", pointer);
  if (!is_avx512 && count == 4) {  // which needs no register for a mask
    return is_float(dtype) ? fmt::format("_mm256_zextps128_ps256(_mm_loadu_ps({}))", pointer)
                           : fmt::format("_mm256_zextsi128_si256(_mm_loadu_si128((const __m128i *){}))", pointer);
  }
  if (is_avx512)
    return fmt::format("_mm512_maskz_loadu_{}({}, {})", is_float(dtype) ? "ps" : "epi32", bit_mask(count), pointer);
  return fmt::format("_mm256_maskload_{}{}, {})", is_float(dtype) ? "ps(" : "epi32((const int *)", pointer,
                     vector_mask(count));
}

std::string Spelling::load_narrow(DType dtype, const std::string& pointer) const {
  const int64_t bytes = count * size_of(dtype);
  const bool is_wide = isa.lanes * size_of(dtype) == 32;
  if (count == isa.lanes) {
    if (bytes == 8) return fmt::format("_mm_loadl_epi64((const __m128i *){})", pointer);
    return fmt::format("_mm{0}_loadu_si{1}((const __m{1}i *){2})", is_wide ? "256" : "", bytes * 8, pointer);
  }
  if (!is_avx512) return fmt::format("@load_bytes({}, {})", pointer, bytes);
  return fmt::format("_mm{}_maskz_loadu_epi{}({}, {})", is_wide ? "256" : "", size_of(dtype) * 8, bit_mask(count),
                     pointer);
}

std::vector<std::string> Spelling::load_helpers(DType dtype) const {
  if (count == isa.lanes || is_avx512 || size_of(dtype) == 4) return {};
  return {R"(static inline __m128i @load_bytes(const void *from, size_t count) {
  __m128i bytes = _mm_setzero_si128();
  memcpy(&bytes, from, count);
  return bytes;
})"};
}

std::string Spelling::store_narrow(DType dtype, const std::string& pointer, const std::string& value) const {
  const int64_t size = size_of(dtype);
  const std::string_view width = size == 2 ? "256" : "";
  if (count == isa.lanes)
    return fmt::format("_mm{0}_storeu_si{1}((__m{1}i *){2}, {3});", width, size * 128, pointer, value);
  if (count * size == 8 && size == 1) return fmt::format("_mm_storel_epi64((__m128i *){}, {});", pointer, value);
  return fmt::format("_mm{}_mask_storeu_epi{}({}, {}, {});", width, size * 8, pointer, bit_mask(count), value);
}

std::string Spelling::store(DType dtype, const std::string& pointer, const std::string& value) const {
  const int64_t size = size_of(dtype);
  if (size == 4 && count == isa.lanes) {
    return is_float(dtype) ? fmt::format("_mm_V_storeu_ps({}, {});", pointer, value)
                           : fmt::format("_mm_V_storeu_siV((__mVi *){}, {});", pointer, value);
  }
  if (is_avx512) {
    if (size == 4)
      return fmt::format("_mm512_mask_storeu_{}({}, {}, {});", is_float(dtype) ? "ps" : "epi32", pointer,
                         bit_mask(count), value);
    return store_narrow(dtype, pointer, fmt::format("_mm512_cvtepi32_epi{}({})", size * 8, value));
  }
  // AVX2's masked stores are slow on AMD, and there are none for bytes.
  return fmt::format("{{ const {} part = {}; memcpy({}, &part, {}); }}",
                     is_float(dtype) ? "__m256"
                     : size == 4     ? "__m256i"
                                     : "__m128i",
                     size == 4 ? value : gather_low_parts(dtype, value), pointer, count * size);
}

}  // namespace convmill::x86
