#include "support/array.h"

#include <algorithm>

#include "support/error.h"

namespace convmill {

Array::Array(DType dtype, Shape shape)
    : dtype_{dtype}, shape_{std::move(shape)}, bytes_{std::make_shared<std::vector<char>>(size() * size_of(dtype))} {}

Array::Array(DType dtype, Shape shape, std::string_view bytes) : Array{dtype, std::move(shape)} {
  if (bytes.size() != bytes_->size()) throw InternalError{"{} bytes for an array of {}", bytes.size(), bytes_->size()};
  std::ranges::copy(bytes, bytes_->begin());
}

Array Array::of(DType dtype, Shape shape, const std::vector<double>& values) {
  Array array{dtype, std::move(shape)};
  if (std::ssize(values) != array.size()) throw InternalError{"{} values for {} elements", values.size(), array.size()};
  for (int64_t at = 0; at < std::ssize(values); ++at) array.set_real(at, values[at]);
  return array;
}

Array Array::reshaped(Shape shape) const {
  if (element_count(shape) != size()) throw InternalError{"reshape of {} to {}", to_string(shape_), to_string(shape)};
  Array result = *this;
  result.shape_ = std::move(shape);
  return result;
}

double Array::real(int64_t at) const {
  switch (dtype_) {
    case DType::float32: return elements<float>()[at];
    case DType::float64: return elements<double>()[at];
    case DType::float16:
    case DType::bfloat16: return from_bits16(dtype_, elements<uint16_t>()[at]);
    default: return static_cast<double>(integer(at));
  }
}

int64_t Array::integer(int64_t at) const {
  switch (dtype_) {
    case DType::boolean:
    case DType::uint8: return elements<uint8_t>()[at];
    case DType::int8: return elements<int8_t>()[at];
    case DType::int16: return elements<int16_t>()[at];
    case DType::int32: return elements<int32_t>()[at];
    case DType::int64: return elements<int64_t>()[at];
    default: throw InternalError{"an array of {} read as integers", name_of(dtype_)};
  }
}

void Array::set_integer(int64_t at, int64_t value) {
  switch (dtype_) {
    case DType::boolean:
    case DType::uint8:
    case DType::int8: elements<uint8_t>()[at] = static_cast<uint8_t>(value); break;
    case DType::int16: elements<int16_t>()[at] = static_cast<int16_t>(value); break;
    case DType::int32: elements<int32_t>()[at] = static_cast<int32_t>(value); break;
    case DType::int64: elements<int64_t>()[at] = value; break;
    default: throw InternalError{"an array of {} written as integers", name_of(dtype_)};
  }
}

void Array::set_real(int64_t at, double value) {
  switch (dtype_) {
    case DType::float32: elements<float>()[at] = static_cast<float>(value); break;
    case DType::float64: elements<double>()[at] = value; break;
    case DType::float16:
    case DType::bfloat16: elements<uint16_t>()[at] = to_bits16(dtype_, value); break;
    default: set_integer(at, static_cast<int64_t>(value));
  }
}

bool Array::operator==(const Array& other) const {
  return dtype_ == other.dtype_ && shape_ == other.shape_ && bytes() == other.bytes();
}

}  // namespace convmill
