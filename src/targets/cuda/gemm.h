#pragma once

#include "targets/cuda/launches.h"
#include "targets/cuda/tiles.h"

namespace convmill::cuda {

/// A convolution's loops, blocked as every tensor core wants them:
///
///     for mo, g, ko on blocks:
///       alloc sum[rows, columns]
///       for m, k: sum[m, k] = 0
///       for step:
///         alloc a[rows, depth] = the data that the step reads
///         for m, k, c: sum[m, k] += a[m, c] * kernel[...]
///       for em, ek: out[...] = sum[em, ek], with the bias and the rest of the layer
///
/// Where sums are split, a loop over `part` goes round that, and the last nest writes `partial` instead.
/// Each generation's schedule goes on from there.
class Gemm {
 public:
  Gemm(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer, const Product& product, const Tile& tile,
       ir::Memory staging);

  /// Splits `m` and `k` into the axes of a matrix instruction's `layout` and those `around` it, and gives `sum` the
  /// same axes. The loops of `around` that have workers come first, and stay outside `kk`, which counts instructions
  /// along a step. The weights are packed to suit, and staged in `b[columns, depth]`.
  ///
  /// Which channel a column stands for is up to that packing. So each thread gets its columns as runs of `run`
  /// neighbouring channels, which it can store without trading with other lanes.
  void arrange(Layout around, Layout layout, int64_t run);
  /// The loops that repeat the instruction within one thread.
  std::vector<ir::Var> repeats(TileAxis::Side side) const;
  /// Replaces the loops of `fragment`, which sum and which clear, by instructions that say the same.
  void tensorize(ir::Instruction product, ir::Instruction clear);

  /// Shares the copy into `a` or `b` among the threads, 16 bytes at a time. `loops` are the copy's, outermost first.
  void share_copy(const std::vector<ir::Var>& loops);
  /// Stores the neighbouring channels that one thread holds, in wide pieces.
  void store_run(const ir::Var& run, int64_t length);
  Scheduled finish(KernelPlan plan);

  /// What the last nest writes.
  DType result_type() const { return tile.split_k > 1 ? product.sum : product.out; }
  /// The parameter that holds `Product::residual`.
  ir::Buffer residual() const;
  /// The step's place in the whole sum.
  ir::Expr whole_step() const;

  const ir::Var part{"part"}, mo{"mo"}, g{"g"}, ko{"ko"}, step{"step"}, m{"m"}, k{"k"}, kk{"kk"}, c{"c"}, em{"em"},
      ek{"ek"};
  const Gpu& gpu;
  const Product product;
  const Tile tile;
  const int64_t depth, steps;
  /// The instruction's layout, where an axis may have been split for the run.
  Layout fragment;
  /// All the axes, in the order of pixels and channels: those over a cluster's blocks, those that pick a box of the
  /// block's tile, and those within the box that one warp finishes at a time.
  Layout of_cluster, of_block, of_box;
  /// The copies of the data and of the weights that a step reads.
  ir::Staged a, b;

 private:
  /// Has each block of the cluster add up a share of the tile's rows, whose parts the others send to it.
  void reduce_in_cluster();
  int64_t reduced_run() const;

  ir::Memory staging_;
  Lowered lowered_;
  Layout around_;
  ir::Staged partial_;

 public:
  ir::Schedule s;
};

/// Splits `loop` into one for each axis, and one of the old name for the `rest` that is left.
void split_off(ir::Schedule& schedule, const ir::Var& loop, const Layout& axes, int64_t rest);
/// The same with nothing left.
void split_into(ir::Schedule& schedule, const ir::Var& loop, Layout axes);

}  // namespace convmill::cuda
