#include "targets/cuda/last_nest.h"

#include <algorithm>

#include "support/lists.h"

namespace convmill::cuda {
namespace {

using namespace ir;

Layout renamed(Layout layout) {
  for (TileAxis& axis : layout) axis.var.name.insert(0, "e");
  return layout;
}

}  // namespace

LastNest::LastNest(Gemm& gemm)
    : gemm_{gemm},
      of_cluster_{renamed(gemm.of_cluster)},
      of_block_{renamed(gemm.of_block)},
      of_box_{renamed(gemm.of_box)} {
  const Layout across =
      concatenated<TileAxis>({side_of(of_cluster_, TileAxis::column), side_of(of_block_, TileAxis::column)});
  split_off(gemm.s, gemm.em, side_of(of_cluster_, TileAxis::row), gemm.tile.rows);
  split_off(gemm.s, gemm.ek, across, box()[1]);
  gemm.s.reorder(concatenated<Var>({vars_of(of_cluster_), {gemm.em}}));
  for (const TileAxis& axis : of_cluster_) gemm.s.bind(axis.var, axis.workers);
}

void LastNest::split_into_boxes(bool unrolls) {
  Schedule& s = gemm_.s;
  split_off(s, gemm_.em, side_of(of_block_, TileAxis::row), box()[0]);
  // A thread goes down a column of boxes before the next, since they share their bias.
  std::ranges::stable_sort(of_block_, {}, [](const TileAxis& axis) {
    return !axis.workers.empty() ? 0 : axis.side == TileAxis::column ? 1 : 2;
  });
  s.reorder(concatenated<Var>({vars_of(of_block_), {gemm_.em, gemm_.ek}}));
  for (const TileAxis& axis : of_block_) {
    if (!axis.workers.empty()) s.bind(axis.var, axis.workers);
    if (axis.workers.empty() && unrolls) s.unroll({axis.var});
  }
}

void LastNest::deal_to_lanes() {
  Schedule& s = gemm_.s;
  Layout of_lanes, own;
  for (const TileAxis& axis : of_box_) (axis.workers == lanes ? of_lanes : own).push_back(axis);
  const std::vector<Var> own_rows = vars_of(side_of(own, TileAxis::row));
  const int64_t run = extent_of(own, TileAxis::column);
  split_into(s, gemm_.em, side_of(of_box_, TileAxis::row));
  split_off(s, gemm_.ek, side_of(of_lanes, TileAxis::column), run);
  s.reorder(concatenated<Var>({vars_of(of_lanes), own_rows, {gemm_.ek}})).unroll(own_rows);
  for (const TileAxis& axis : of_lanes) s.bind(axis.var, lanes);
  gemm_.store_run(gemm_.ek, run);
}

std::array<Expr, 2> LastNest::block_corner() const {
  const Tile& tile = gemm_.tile;
  return {gemm_.mo * tile.all_rows() + index_of(of_cluster_, TileAxis::row) * tile.rows,
          gemm_.g * gemm_.product.columns() + gemm_.ko * tile.all_columns() +
              index_of(of_cluster_, TileAxis::column) * tile.columns};
}

std::array<Expr, 2> LastNest::box_corner() const {
  const auto [row, column] = block_corner();
  const Layout in_order = renamed(gemm_.of_block);
  return {row + index_of(in_order, TileAxis::row) * box()[0], column + index_of(in_order, TileAxis::column) * box()[1]};
}

}  // namespace convmill::cuda
