#pragma once

#include "targets/cuda/gemm.h"

namespace convmill::cuda {

/// Splits the nest that finishes a tile, over `em` and `ek`, so that each sum is finished by the thread that holds it.
/// It goes from coarse to fine, and a schedule may stage a tensor between any two steps.
class LastNest {
 public:
  /// Splits off the loops over a cluster's blocks, and over the boxes that lie side by side in a block's tile.
  explicit LastNest(Gemm& gemm);
  /// Leaves `em` and `ek` with one box, which one warp finishes. Sums in registers need all other loops unrolled.
  void split_into_boxes(bool unrolls = true);
  /// Deals out the box among the lanes, each of which stores its runs.
  void deal_to_lanes();

  Shape box() const { return {extent_of(of_box_, TileAxis::row), extent_of(of_box_, TileAxis::column)}; }
  /// The innermost loop round a block's tile, and round a box; and where those start in the whole result.
  ir::Var block_loop() const { return of_cluster_.back().var; }
  ir::Var box_loop() const { return of_block_.back().var; }
  std::array<ir::Expr, 2> block_corner() const;
  std::array<ir::Expr, 2> box_corner() const;
  std::vector<ir::Var> boxes_across() const { return vars_of(side_of(of_block_, TileAxis::column)); }

 private:
  Gemm& gemm_;
  Layout of_cluster_, of_block_, of_box_;
};

}  // namespace convmill::cuda
