#include <algorithm>

#include "targets/cuda/matrix.h"
#include "targets/cuda/schedules.h"
#include "targets/cuda/tma.h"

namespace convmill::cuda {
namespace {

using namespace ir;

/// A warpgroup has at most 128 sums for each thread. Two consumers, or two blocks on a multiprocessor, take turns at
/// the tensor cores, which hides the end of a tile; one large tile reads less.
std::vector<Tile> wgmma_tiles(const Product& product) {
  std::vector<Tile> tiles{
      {.rows = 128, .columns = 256, .warps_down = 2}, {.rows = 256, .columns = 128, .warps_down = 2},
      {.rows = 128, .columns = 128, .warps_down = 2}, {.rows = 192, .columns = 128, .warps_down = 3},
      {.rows = 256, .columns = 64, .warps_down = 2},  {.rows = 128, .columns = 128, .consumers = 2},
      {.rows = 64, .columns = 256, .consumers = 2},   {.rows = 256, .columns = 64, .consumers = 2},
      {.rows = 128, .columns = 64, .resident = 2},    {.rows = 64, .columns = 128, .resident = 2},
      {.rows = 64, .columns = 64, .resident = 2},     {.rows = 128, .columns = 32, .resident = 2},
      {.rows = 64, .columns = 32, .resident = 2}};
  std::erase_if(tiles, [&](const Tile& tile) { return tile.columns / 4 < product.least_run; });
  for (Tile& tile : tiles) {
    tile.uses_tma = true;
    tile.step_bytes = tma_step_bytes(product);
    tile.store_bytes = 4 * tile.warps_down * tile.consumers * tma_store_bytes(16);
  }
  return tiles;
}

}  // namespace

/// Goes on from Gemm's nest to
///
///     for mo, g, ko on blocks:
///       alloc sum in registers
///       for step, pipelined:
///         tma.load(b), tma.load(a)
///         for wg on warpgroups: for kk, mt: wgmma(sum, a, b)
///       for each box of a warp, pipelined:
///         result = sum, with the bias and the rest of the layer
///         tma.store(out, result)
Scheduled schedule_wgmma(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer) {
  const Product product{gpu, graph, layer};
  const Tile tile = choose_tile(gpu, product, wgmma_tiles(product));
  Gemm gemm{gpu, graph, layer, product, tile, shared_memory(tile.step_bytes)};
  const Layout layout = wgmma_layout(tile.columns);
  const int64_t down = tile.rows / tile.warps_down / extent_of(layout, TileAxis::row);
  // A lane stores 32 bytes, so that a warp's rows have the 128 that suit TMA. It sends 16 to another block.
  const int64_t run_bytes = tile.reduces_in_cluster ? 16 : 32;
  gemm.arrange({{.var = {"down"}, .side = TileAxis::row, .extent = tile.blocks_down, .workers = cluster_rows},
                {.var = {"across"}, .side = TileAxis::column, .extent = tile.blocks_across, .workers = cluster_columns},
                {.var = {"wg"}, .side = TileAxis::row, .extent = tile.warps_down, .workers = warpgroups},
                {.var = {"mt"}, .side = TileAxis::row, .extent = down}},
               layout, std::min(run_bytes / size_of(gemm.result_type()), tile.columns / 4));
  gemm.s.place("sum", thread_memory);
  KernelPlan plan = load_by_tma(gemm, Engine::wgmma);
  plan.moves_registers = down * tile.columns / 2 > 64;
  gemm.tensorize(wgmma(product, gemm.fragment, tile.step_bytes), clear_registers(product, gemm.fragment));

  LastNest last{gemm};
  load_residual_by_tma(gemm, last, plan);
  last.split_into_boxes();
  store_by_tma(gemm, last, plan);
  last.deal_to_lanes();
  return gemm.finish(plan);
}

}  // namespace convmill::cuda
