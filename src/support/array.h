#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "support/dtype.h"
#include "support/shape.h"

namespace convmill {

/// A dense, row-major, little-endian tensor. Copies share their elements, so only its maker writes to an array.
class Array {
 public:
  /// An array of zeros.
  Array(DType dtype, Shape shape);
  /// A copy of `bytes`, whose size must fit the shape.
  Array(DType dtype, Shape shape, std::string_view bytes);
  /// An array of `values`, converted to `dtype`.
  static Array of(DType dtype, Shape shape, const std::vector<double>& values);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return element_count(shape_); }
  std::string_view bytes() const { return {bytes_->data(), bytes_->size()}; }
  /// The same elements under another shape.
  Array reshaped(Shape shape) const;

  /// The elements; T must be the C++ type of `dtype()`.
  template <class T>
  std::span<T> elements() {
    return {reinterpret_cast<T*>(bytes_->data()), bytes_->size() / sizeof(T)};
  }
  template <class T>
  std::span<const T> elements() const {
    return {reinterpret_cast<const T*>(bytes_->data()), bytes_->size() / sizeof(T)};
  }

  /// Access by flat index. `real` reads any type; `integer` and `set_integer`, which wraps, are for integer types.
  double real(int64_t at) const;
  int64_t integer(int64_t at) const;
  void set_integer(int64_t at, int64_t value);
  /// Rounds to a floating-point type. For an integer type the value must be whole and in range.
  void set_real(int64_t at, double value);

  /// Equal type, shape and bits.
  bool operator==(const Array& other) const;

 private:
  DType dtype_;
  Shape shape_;
  std::shared_ptr<std::vector<char>> bytes_;
};

}  // namespace convmill
