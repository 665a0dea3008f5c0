#pragma once

#include <functional>
#include <map>
#include <vector>

#include "import/common/call.h"

/// Operators that pick, repeat, join and reorder elements.
namespace convmill::importer {

/// Places along one axis.
using Positions = std::vector<int64_t>;

/// `position(k)` for each k below `count`, paid for.
Positions positions_of(Builder& builder, int64_t count, const std::function<int64_t(int64_t)>& position);
/// What Python's `[start:end:step]` picks from an axis.
Positions slice_of(Builder& builder, int64_t extent, int64_t start, int64_t end, int64_t step = 1);

/// The data at these positions along the listed axes. With no position along one, it is an empty constant.
ValueId take(Builder& builder, ValueId data, std::map<int, Positions> by_axis);
/// Which indices a gather takes: from 0, or also negative ones, which count from the end; any other makes the import
/// or the run fail. Or else all, which are limited to the axis. Those that the importer makes itself need no check.
enum class Indexing : uint8_t { from_start, from_either_end, clipped, unchecked };
/// NumPy's `take`, apart for each position along the first `batch_axes`, which the data and the indices share.
ValueId take_indices(Builder& builder, ValueId data, ValueId indices, int64_t axis, Indexing indexing,
                     int64_t batch_axes = 0);
/// So many positions along one axis, from `start` on.
ValueId slice_along(Builder& builder, ValueId data, int axis, int64_t start, int64_t count);

/// The data with one axis moved to another place.
ValueId move_axis(Builder& builder, ValueId data, int from, int to);

/// Tensors of one shape, joined along a new axis.
ValueId stack(Builder& builder, std::vector<ValueId> parts, int64_t axis);

/// The data, backwards along these axes.
ValueId flip(Builder& builder, ValueId data, const std::vector<int64_t>& axes);
/// NumPy's `tile`.
ValueId tile(Builder& builder, ValueId data, Shape repeats);
/// The data, repeated as NumPy's broadcasting with `shape` would repeat it.
ValueId expand(Builder& builder, ValueId data, Shape shape);

/// The constant list from input 0 up to input 1, in steps of input 2.
ValueId number_range(Call& call);

/// Empty parts are left out.
ValueId concat(Builder& builder, std::vector<ValueId> parts, int64_t axis);
/// Cuts the data into one part for each of the call's outputs. Without `sizes` they are equal, but for a shorter last.
ValueId split(Call& call, ValueId data, int64_t axis, Shape sizes = {});

/// What lies beyond the ends of 1 2 3: 1 1 1 and 3 3 3, or 2 3 and 1 2, or 3 2 and 2 1, or 2 1 and 3 2.
enum class Border : uint8_t { edge, wrap, reflect, symmetric };
/// Pads with the data's own values. `pairs` is as for `pad`, and a negative amount crops first.
ValueId pad_from_data(Builder& builder, ValueId data, const std::vector<int64_t>& pairs, Border border);

/// The data seen as `parts`, transposed by `axes`, and with each run of axes in `merges` made one.
ValueId shuffle(Builder& builder, ValueId data, const Shape& parts, const std::vector<int>& axes,
                const std::vector<int>& merges);

/// Between the channels of an NHWC image and square blocks of pixels. A block's pixel varies slowest among the channels
/// or, with `channel_major`, fastest.
ValueId depth_to_space(Builder& builder, ValueId image, int64_t block, bool channel_major = false);
ValueId space_to_depth(Builder& builder, ValueId image, int64_t block, bool channel_major = false);

}  // namespace convmill::importer
