#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace convmill {

/// The type of one stored element.
enum class DType : uint8_t { boolean, int8, uint8, int16, int32, int64, float16, bfloat16, float32, float64 };

/// NumPy's name for the type.
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);
int64_t size_of(DType dtype);
constexpr bool is_float(DType dtype) { return dtype >= DType::float16; }

/// The range of an integer type.
int64_t lowest(DType dtype);
int64_t highest(DType dtype);

/// The nearest value that a floating-point type holds, with ties to even.
double round_to(DType dtype, double value);
/// The value that an integer type holds after wrapping.
int64_t wrap_to(DType dtype, int64_t value);

/// Conversions between values and the bits of float16 or bfloat16.
double from_bits16(DType dtype, uint16_t bits);
uint16_t to_bits16(DType dtype, double value);

}  // namespace convmill
