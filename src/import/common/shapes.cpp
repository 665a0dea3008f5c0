#include "import/common/shapes.h"

#include <algorithm>
#include <numeric>

#include "import/common/refusal.h"

namespace convmill::importer {

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) throw refusal("axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> normalize_axes(const std::vector<int64_t>& axes, int rank) {
  std::vector<int> result(axes.size());
  std::ranges::transform(axes, result.begin(), [&](int64_t axis) { return normalize_axis(axis, rank); });
  return result;
}

std::vector<int64_t> other_axes(const std::vector<int64_t>& axes, int rank) {
  std::vector<int64_t> others(rank);
  std::iota(others.begin(), others.end(), 0);
  for (const int axis : normalize_axes(axes, rank)) std::erase(others, axis);
  return others;
}

std::vector<int> permutation(const std::vector<int64_t>& axes, int rank) {
  std::vector<int> reversed(rank);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  if (axes.empty()) return reversed;
  std::vector<int> result = normalize_axes(axes, rank);
  if (!std::ranges::is_permutation(result, reversed))
    throw refusal("{} is not an order of {} axes", to_string(axes), rank);
  return result;
}

Shape infer_extent(const Shape& from, Shape target) {
  const Shape asked = target;
  const auto open = std::ranges::find(target, -1);
  if (open != target.end()) *open = 1;
  check_shape("", target, DType::int8);
  if (open != target.end()) *open = element_count(from) / element_count(target);
  if (element_count(target) != element_count(from))
    throw refusal("the shape {} cannot be reshaped to {}", to_string(from), to_string(asked));
  return target;
}

Shape squeezed(const Shape& shape, const std::vector<int64_t>& axes) {
  Shape result;
  for (const int64_t axis : other_axes(axes, static_cast<int>(shape.size()))) result.push_back(shape[axis]);
  if (axes.empty()) std::erase(result, 1);
  if (element_count(result) != element_count(shape))
    throw refusal("axes {} of the shape {} do not all have an extent of 1", to_string(axes), to_string(shape));
  return result;
}

Shape unsqueezed(Shape shape, const std::vector<int64_t>& axes) {
  const int64_t rank = std::ssize(shape) + std::ssize(axes);
  if (rank > max_rank) throw refusal("the result has rank {}, over the limit of {}", rank, max_rank);
  std::vector<int> places = normalize_axes(axes, static_cast<int>(rank));
  std::ranges::sort(places);
  if (std::ranges::adjacent_find(places) != places.end()) throw refusal("an axis repeats in {}", to_string(axes));
  for (const int place : places) shape.insert(shape.begin() + place, 1);
  return shape;
}

Shape flattened(const Shape& shape, int axis) {
  const auto cut = shape.begin() + axis;
  return {element_count(Shape(shape.begin(), cut)), element_count(Shape(cut, shape.end()))};
}

}  // namespace convmill::importer
