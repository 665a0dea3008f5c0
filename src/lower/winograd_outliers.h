#pragma once

#include <functional>

#include "lower/winograd.h"
#include "lower/winograd_transforms.h"

namespace convmill::winograd {

/// What the loops of a float layer show of one block of tiles. A tile is named by its place in the block.
struct Tiles {
  WinogradForm form;
  ConvShape shape;
  /// As (tile, point, channel). Once the outputs are stored, both are free for other uses.
  ir::Buffer points, products;
  /// (tile, row, column): the pixel at that place of a tile's patch, in the channel `in_channel`.
  std::function<ir::Expr(const ir::Var&, const ir::Expr&, const ir::Expr&)> input;
  /// (tile, row, column): whether the output at that place of a tile exists.
  std::function<ir::Expr(const ir::Var&, const ir::Expr&, const ir::Expr&)> has_output;
  /// (output channel in the slice, input channel, point): the transformed filter.
  std::function<ir::Expr(const ir::Expr&, const ir::Expr&, const ir::Expr&)> weight;
  /// Takes a sum through the rest of the layer, to the output at `out_tile`, `out_row`, `scatter` and `out_channel`.
  std::function<ir::Stmt(const ir::Expr&)> store;
};

/// Keeps each float output from depending on pixels outside its window.
///
/// The transforms mix a tile's whole patch, so every output's rounding error grows with the energy of the patch (its
/// sum of squares), and a NaN, an infinity or an overflow reaches them all. An output stands only if the energy of its
/// own window is a large enough share of the patch's. The others are computed again, as direct sums.
///
/// A quick test clears nearly every tile. The windows of each 2x2 outputs share an *anchor*, the pixel in the middle of
/// the first, whose energy is a lower bound on theirs.
class OutlierGuard : WinogradLoops {
 public:
  explicit OutlierGuard(Tiles tiles);

  /// Adds one column of the patch, in one channel, to the energies of the patch and its anchors.
  ir::Block measure(const Line& column) const;
  /// Around the loops that measure all of `in_tile`: notes in `suspects` whether it fails the quick test.
  ir::Block test(ir::Block measuring) const;
  /// If `out_tile` has failed, tests each of its outputs, and stores anew those that fail too.
  ir::Block repair() const;

  const ir::Buffer suspects;

 private:
  ir::Expr is_large_enough(const ir::Expr& window, const ir::Expr& patch) const;
  /// Adds up the lanes of one of the energies in a buffer.
  ir::Stmt add_lanes(const ir::Ref& sum, ir::Ref energy) const;
  ir::Block measure_pixels(const ir::Buffer& energies, const ir::Ref& patch) const;
  /// Where `direct_sums` leaves that of one output.
  ir::Ref sum_at(const ir::Expr& row, const ir::Expr& column, const ir::Var& channel) const;
  ir::Block direct_sums() const;

  Tiles tiles_;
  int64_t side_, span_;
  /// Energies, as a partial sum for each lane.
  ir::Buffer patch_, anchors_;
};

}  // namespace convmill::winograd
