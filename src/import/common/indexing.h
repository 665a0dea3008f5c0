#pragma once

#include <optional>
#include <vector>

#include "import/common/movement.h"

/// Operators that read or write wherever a tensor of indices says, and those that make such indices.
namespace convmill::importer {

/// NumPy's `take_along_axis`. Along the other axes the indices may be shorter than the data.
ValueId take_along(Builder& builder, ValueId data, ValueId indices, int64_t axis, Indexing indexing);

/// `data[i, j, ...]` for each row i, j, ... along the last axis of the indices, apart for each position along the
/// first `batch_axes`.
ValueId take_points(Builder& builder, ValueId data, ValueId indices, int64_t batch_axes = 0);

/// How an update is combined with what is there, unless it replaces that.
using Combination = std::optional<graph::Binary::Kind>;

/// The reverses of those two. For `scatter_points`, data that is a scalar stands for `shape` full of it.
ValueId scatter_along(Builder& builder, ValueId data, ValueId indices, ValueId updates, int64_t axis, Combination kind);
ValueId scatter_points(Builder& builder, ValueId data, const Shape& shape, ValueId indices, ValueId updates,
                       Combination kind);

/// The data with a block of it replaced. A start that leaves no room for the block is moved back.
ValueId update_slice(Builder& builder, ValueId data, ValueId block, ValueId starts);

/// The largest or smallest values along an axis, in order, and their int32 positions.
struct Ranking {
  ValueId values, positions;
};
Ranking top_k(Builder& builder, ValueId data, int64_t axis, const graph::TopK& op);

/// Boxes of four coordinates each, as the graph's Suppress takes them. They come as any two opposite corners, or as
/// centres and sizes.
ValueId ordered_corners(Builder& builder, ValueId boxes);
ValueId corners_around(Builder& builder, ValueId centres, ValueId sizes);

/// For the positions that a Suppress gives: which of them are boxes, as int32, and how many those are.
ValueId chosen_marks(Builder& builder, ValueId positions);
ValueId count_marks(Builder& builder, ValueId marks);

/// Where the first maximum of each window of a pool lies in channels-last data: an int32 tensor for each spatial axis.
/// `pooled` is the shape of the pool's result.
std::vector<ValueId> places_of_maxima(Builder& builder, ValueId data, const Shape& taps,
                                      const std::vector<graph::Slide>& slides, const Shape& pooled);

}  // namespace convmill::importer
