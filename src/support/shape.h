#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/dtype.h"

namespace convmill {

/// The extents of a row-major tensor, outermost first.
using Shape = std::vector<int64_t>;

/// Limits on a model's tensors. They keep every index, padding included, well inside 32 bits.
constexpr int64_t max_rank = 8;
constexpr int64_t max_tensor_bytes = int64_t{1} << 30;

/// Throws a ModelError at `where` unless the extents are at least `least_extent` and the tensor is within the limits.
/// Every shape that comes from a file passes through here before any arithmetic is done on it.
void check_shape(std::string_view where, const Shape& shape, DType dtype, int64_t least_extent = 1);

int64_t element_count(const Shape& shape);
/// For each axis, the number of elements between neighbours.
std::vector<int64_t> strides_of(const Shape& shape);
/// Such as "(1, 8, 8, 3)".
std::string to_string(const Shape& shape);

/// Division that rounds down or up, for a positive `b`.
constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace convmill
