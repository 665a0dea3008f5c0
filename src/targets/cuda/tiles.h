#pragma once

#include "lower/conv.h"
#include "targets/cuda/fragments.h"

namespace convmill::cuda {

/// A convolution as an implicit GEMM, a matrix product: each group has a row for each pixel and a column for each
/// output channel.
struct Product : Factors {
  /// Throws ir::ScheduleError if the GPU's tensor cores cannot take these types.
  Product(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer);

  int64_t rows() const { return shape.batch * shape.rows * shape.columns; }
  int64_t columns() const { return shape.out_channels; }
  /// The elements of one factor in so many bytes.
  int64_t elements_in(int64_t bytes) const { return bytes / size_of(data); }

  /// How many steps of this many bytes cover a sum.
  int64_t steps(int64_t step_bytes, bool tap_by_tap) const;

  ConvShape shape;
  DType out;
  /// A tensor like the result, which the rest of the layer reads.
  std::optional<graph::ValueId> residual;
  /// How many neighbouring channels one thread must finish. The last output's may be shown to an epilogue.
  int64_t least_run = 1;
};

/// How much of a product one block takes at a time, and what it shares with the others of its cluster.
struct Tile {
  int64_t rows, columns;
  /// The warps that share it or, for wgmma, the warpgroups.
  int64_t warps_down = 1, warps_across = 1;
  /// As in KernelPlan.
  int64_t consumers = 1;
  /// How many blocks a multiprocessor's registers hold.
  int64_t resident = 1;
  /// The blocks that take neighbouring tiles. Each loads a part of the factors that they have in common, for all.
  int64_t blocks_down = 1, blocks_across = 1;
  /// If set, they are Blackwell's pair, and each keeps just its own half of the weights.
  bool is_pair = false;
  /// The bytes of each row of both factors that one step brings into shared memory, and the steps in flight.
  int64_t step_bytes = 64;
  int stages = 1;
  /// If set, TMA loads the factors, and no step crosses from one tap to the next.
  bool uses_tma = false;
  /// The shared memory through which TMA stores the result, and how many tiles of the residual it loads ahead.
  int64_t store_bytes = 0;
  int residual_stages = 0;
  /// Split-K: among how many blocks each sum is split. They are a cluster, which adds the parts itself, or else a
  /// second kernel does that.
  int64_t split_k = 1;
  bool reduces_in_cluster = false;

  int64_t all_rows() const { return rows * blocks_down; }
  int64_t all_columns() const { return columns * blocks_across; }
  int64_t cluster() const { return reduces_in_cluster ? split_k : blocks_down * blocks_across; }
  int64_t stage_bytes() const { return (rows + (is_pair ? columns / 2 : columns)) * step_bytes; }
};

/// The candidate that the cost model takes to be quickest. This chooses how its sums are split and, with TMA, its
/// cluster and its stages. `--tile` counts through the best form of each candidate, and then through all the other
/// forms. A long float sum is always split, for the sake of its accuracy. Only the stages depend on whether there is a
/// residual.
Tile choose_tile(const Gpu& gpu, const Product& product, const std::vector<Tile>& candidates);

}  // namespace convmill::cuda
