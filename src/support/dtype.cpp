#include "support/dtype.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace convmill {
namespace {

struct Facts {
  std::string_view name;
  int64_t size, lowest, highest;
};

constexpr std::array<Facts, 10> facts{{{"bool", 1, 0, 1},
                                       {"int8", 1, INT8_MIN, INT8_MAX},
                                       {"uint8", 1, 0, UINT8_MAX},
                                       {"int16", 2, INT16_MIN, INT16_MAX},
                                       {"int32", 4, INT32_MIN, INT32_MAX},
                                       {"int64", 8, INT64_MIN, INT64_MAX},
                                       {"float16", 2},
                                       {"bfloat16", 2},
                                       {"float32", 4},
                                       {"float64", 8}}};

/// A 16-bit float is a sign, a biased exponent and `fraction_bits` of fraction.
struct Format16 {
  explicit Format16(DType dtype)
      : fraction_bits{dtype == DType::float16 ? 10 : 7},
        bias{(1 << (14 - fraction_bits)) - 1},
        infinity{(2 * bias + 1) << fraction_bits} {}
  int fraction_bits, bias, infinity;
};

const Facts& facts_of(DType dtype) { return facts.at(static_cast<size_t>(dtype)); }

}  // namespace

std::string_view name_of(DType dtype) { return facts_of(dtype).name; }
int64_t size_of(DType dtype) { return facts_of(dtype).size; }
int64_t lowest(DType dtype) { return facts_of(dtype).lowest; }
int64_t highest(DType dtype) { return facts_of(dtype).highest; }

std::optional<DType> dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(facts, name, &Facts::name);
  if (found == facts.end()) return std::nullopt;
  return static_cast<DType>(found - facts.begin());
}

double round_to(DType dtype, double value) {
  if (dtype == DType::float32) return static_cast<float>(value);
  return dtype == DType::float64 ? value : from_bits16(dtype, to_bits16(dtype, value));
}

int64_t wrap_to(DType dtype, int64_t value) {
  switch (dtype) {
    case DType::boolean: return value != 0 ? 1 : 0;
    case DType::int8: return static_cast<int8_t>(value);
    case DType::uint8: return static_cast<uint8_t>(value);
    case DType::int16: return static_cast<int16_t>(value);
    case DType::int32: return static_cast<int32_t>(value);
    default: return value;
  }
}

double from_bits16(DType dtype, uint16_t bits) {
  const Format16 format{dtype};
  const int rest = bits & 0x7fff;
  const int exponent = std::max(rest >> format.fraction_bits, 1);
  double size =
      std::ldexp(rest - ((exponent - 1) << format.fraction_bits), exponent - format.bias - format.fraction_bits);
  if (rest == format.infinity) size = std::numeric_limits<double>::infinity();
  if (rest > format.infinity) size = std::numeric_limits<double>::quiet_NaN();
  return bits == rest ? size : -size;
}

uint16_t to_bits16(DType dtype, double value) {
  const Format16 format{dtype};
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return 0x7fff;
  const int exponent = std::max(std::ilogb(value), 1 - format.bias);
  if (exponent > format.bias) return static_cast<uint16_t>(sign | format.infinity);
  // A significand that rounds up to the next power of two carries into the exponent, as far as infinity.
  const int significand =
      static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - exponent)));
  return static_cast<uint16_t>(sign | (((exponent + format.bias - 1) << format.fraction_bits) + significand));
}

}  // namespace convmill
