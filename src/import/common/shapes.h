#pragma once

#include <cstdint>
#include <vector>

#include "support/shape.h"

/// Arithmetic on axes and shapes as files give them. Each function throws ModelError for numbers out of range.
namespace convmill::importer {

/// An axis in [0, rank), where a negative one counts from the end.
int normalize_axis(int64_t axis, int rank);
/// The same for a list, which keeps its order.
std::vector<int> normalize_axes(const std::vector<int64_t>& axes, int rank);
/// The axes in [0, rank) other than those listed.
std::vector<int64_t> other_axes(const std::vector<int64_t>& axes, int rank);
/// The order of axes for a transpose; an empty list reverses them.
std::vector<int> permutation(const std::vector<int64_t>& axes, int rank);

/// `target` with its extent of -1, if it has one, chosen so that it holds as many elements as `from`.
Shape infer_extent(const Shape& from, Shape target);
/// `shape` without `axes`, whose extents must be 1. An empty list means every such axis.
Shape squeezed(const Shape& shape, const std::vector<int64_t>& axes);
/// `shape` with extents of 1 put in, so that they are at `axes` of the result.
Shape unsqueezed(Shape shape, const std::vector<int64_t>& axes);
/// A matrix whose rows are indexed by the axes before `axis`, which is in [0, rank].
Shape flattened(const Shape& shape, int axis);

}  // namespace convmill::importer
