#pragma once

#include <optional>
#include <vector>

#include "support/array.h"

/// Walks over tensors in orders other than the one in which they are stored.
namespace convmill::graph {

/// Item k of the result is `items[axes[k]]`.
template <class T>
std::vector<T> permuted(const std::vector<T>& items, const std::vector<int>& axes) {
  std::vector<T> result;
  result.reserve(axes.size());
  for (const int axis : axes) result.push_back(items[axis]);
  return result;
}

/// The permutation that undoes `axes`.
std::vector<int> inverse(const std::vector<int>& axes);

/// Whether transposing a tensor of this shape leaves its elements in order, as it does if only axes of extent 1 move.
bool keeps_order(const Shape& shape, const std::vector<int>& axes);

/// The strides of a shape, but 0 along each axis of extent 1, which is thereby repeated.
std::vector<int64_t> broadcast_strides(const Shape& shape);

/// Calls `visit(at, offset)` for each position of a non-empty shape, in order: `at` counts the positions, and `offset`
/// is the sum of the position's coordinates times `strides`.
template <class Visit>
void for_each_offset(const Shape& shape, const std::vector<int64_t>& strides, Visit visit) {
  std::vector<int64_t> position(shape.size());
  const int64_t count = element_count(shape);
  for (int64_t at = 0, offset = 0; at < count; ++at) {
    visit(at, offset);
    for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
      offset += strides[axis];
      if (++position[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      position[axis] = 0;
    }
  }
}

/// Axis k of the result is axis `axes[k]` of the array.
Array transposed(const Array& array, const std::vector<int>& axes);

/// Position i along axis k of the result is position `positions[k][i]` of the array.
Array gathered(const Array& array, const std::vector<std::vector<int64_t>>& positions);

/// The parts, joined along `axis` to make `shape`.
Array concatenated(const std::vector<Array>& parts, int axis, const Shape& shape);

/// The distance from each position to the next, if it is the same throughout.
std::optional<int64_t> common_step(const std::vector<int64_t>& positions);

/// The array, with its axes of extent 1 repeated to make `shape`.
Array broadcast(const Array& array, const Shape& shape);

}  // namespace convmill::graph
