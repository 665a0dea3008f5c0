#pragma once

#include "lower/conv.h"
#include "targets/cuda/gpu.h"

namespace convmill::cuda {

/// A convolution as a matrix product: each group has a row for each pixel and a column for each output channel.
struct Product {
  /// Throws ir::ScheduleError if the GPU's tensor cores cannot take these types.
  Product(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer);

  int64_t rows() const { return shape.batch * shape.rows * shape.columns; }
  int64_t columns() const { return shape.out_channels; }
  /// The elements of one factor in so many bytes.
  int64_t elements_in(int64_t bytes) const { return bytes / size_of(data); }

  /// How many steps of this many bytes cover a sum.
  int64_t steps(int64_t step_bytes, bool tap_by_tap) const;

  ConvShape shape;
  DType data, weights, sum, out;
  /// What one matrix instruction sums.
  int64_t instruction_depth = elements_in(32);
};

/// How much of a product one block, or one pair of blocks, takes at a time.
struct Tile {
  int64_t rows, columns;
  /// The warps, warpgroups or blocks that share it.
  int64_t teams_down = 1, teams_across = 1;
  /// How many blocks a multiprocessor's registers hold.
  int64_t resident = 1;
  int64_t cluster = 1;
  /// The bytes of each row of both factors that one step brings into shared memory, and the steps in flight.
  int64_t step_bytes = 64;
  int stages = 1;
  /// If set, no step crosses from one tap to the next.
  bool tap_by_tap = false;
  /// Among how many blocks each sum is split.
  int64_t parts = 1;

  int64_t stage_bytes() const { return (rows + columns) / cluster * step_bytes; }
};

/// The candidate, with its number of parts, that the cost model takes to be quickest; or the next that `--tile` asks
/// for. A long float sum is always split, for the sake of its accuracy.
Tile choose_tile(const Gpu& gpu, const Product& product, const std::vector<Tile>& candidates);

}  // namespace convmill::cuda
