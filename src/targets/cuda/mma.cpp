#include <algorithm>

#include "targets/cuda/last_nest.h"
#include "targets/cuda/matrix.h"
#include "targets/cuda/moves.h"
#include "targets/cuda/schedules.h"

namespace convmill::cuda {
namespace {

using namespace ir;

bool has_aligned_channels(const Product& product) {
  return product.shape.in_channels % product.elements_in(widest_move) == 0;
}

/// A first layer's few channels allow no wide loads. With a thread for each pixel and every step written out, each
/// element lies at a constant distance from its thread's pixel, and the tests for padding are shared.
bool is_stem(const Product& product) {
  constexpr int64_t most_unrolled = 256;
  return !has_aligned_channels(product) && product.shape.depth() <= most_unrolled;
}

Tile of_warps(int64_t rows, int64_t columns, int64_t down, int64_t across, int64_t resident) {
  return {.rows = rows, .columns = columns, .warps_down = down, .warps_across = across, .resident = resident};
}

/// A warp has at most 64 by 64 sums, which is half its registers. 96 KiB is what the smaller sm_8x cards give a block.
std::vector<Tile> mma_tiles(const Gpu& gpu, const Product& product) {
  constexpr int64_t most_bytes = 96 * 1024;
  std::vector<Tile> tiles{of_warps(128, 64, 4, 1, 3), of_warps(128, 32, 4, 1, 4), of_warps(128, 16, 4, 1, 4)};
  if (is_stem(product))
    tiles.insert(tiles.end(), {of_warps(64, 64, 2, 1, 6), of_warps(64, 32, 2, 1, 8), of_warps(64, 16, 2, 1, 8)});
  else
    tiles.insert(tiles.end(), {of_warps(128, 64, 2, 2, 3), of_warps(64, 64, 2, 2, 4), of_warps(64, 32, 2, 2, 4),
                               of_warps(32, 32, 2, 2, 4), of_warps(64, 16, 4, 1, 4), of_warps(16, 64, 1, 4, 4)});
  if (has_aligned_channels(product))
    tiles.insert(tiles.end(), {of_warps(128, 128, 2, 2, 2), of_warps(256, 128, 4, 2, 1), of_warps(128, 256, 2, 4, 1),
                               of_warps(256, 64, 4, 1, 2), of_warps(64, 128, 2, 2, 3)});
  std::erase_if(tiles, [&](const Tile& tile) { return tile.columns / tile.warps_across / 4 < product.least_run; });
  const int64_t depth_bytes = product.shape.depth() * size_of(product.data);
  for (Tile& tile : tiles) {
    const bool is_deep = has_aligned_channels(product) && depth_bytes >= 512 && tile.rows + tile.columns <= 128;
    tile.step_bytes = is_deep ? 128 : depth_bytes > 32 ? 64 : 32;
    const int64_t fit = std::min(most_bytes, gpu.shared_bytes / tile.resident - 1024) / tile.stage_bytes();
    tile.stages = static_cast<int>(std::clamp<int64_t>(std::min(fit, product.steps(tile.step_bytes, false) + 1), 2,
                                                       has_aligned_channels(product) ? 4 : 2));
  }
  return tiles;
}

}  // namespace

/// Goes on from Gemm's nest to
///
///     for mo, g, ko on blocks:
///       alloc sum in registers
///       for step, pipelined:
///         for pieces of a and b on threads: cp.async
///         for wm, wn on warps: for kk:
///           ldmatrix(a_fragment, a), ldmatrix(b_fragment, b)
///           for mt, nt: mma.sync(sum, a_fragment, b_fragment)
///       for each lane's runs: out = sum, with the bias and the rest of the layer
Scheduled schedule_mma(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer) {
  const Product product{gpu, graph, layer};
  const Tile tile = choose_tile(gpu, product, mma_tiles(gpu, product));
  Gemm gemm{gpu, graph, layer, product, tile, shared_memory(tile.step_bytes)};
  Schedule& s = gemm.s;
  const Layout layout = mma_layout();
  const int64_t rows = tile.rows / tile.warps_down, columns = tile.columns / tile.warps_across;
  gemm.arrange({{.var = {"wm"}, .side = TileAxis::row, .extent = tile.warps_down, .workers = warps},
                {.var = {"wn"}, .side = TileAxis::column, .extent = tile.warps_across, .workers = warps},
                {.var = {"mt"}, .side = TileAxis::row, .extent = rows / extent_of(layout, TileAxis::row)},
                {.var = {"nt"}, .side = TileAxis::column, .extent = columns / extent_of(layout, TileAxis::column)}},
               layout, std::min(widest_move / size_of(gemm.result_type()), columns / 4));
  s.place("sum", thread_memory).pipeline(gemm.step, tile.stages);
  if (is_stem(product)) s.unroll({gemm.step});

  // Where the channels allow no wide loads a thread gathers single elements, and keeps to one pixel to save on indices.
  const Var pixel = gemm.a.loops[0], channel = gemm.a.loops[1], pieces{"pieces"};
  if (has_aligned_channels(product)) {
    gemm.share_copy(gemm.a.loops);
  } else {
    s.split(channel, pieces, channel, product.elements_in(widest_move)).reorder({pieces, pixel});
    gemm.share_copy({pieces, pixel, channel});
  }
  gemm.share_copy(gemm.b.loops);
  const auto load_fragments = [&](const std::string& name, TileAxis::Side side, DType dtype, Memory memory) {
    const Staged copy = s.gather(name, gemm.kk, {gemm.repeats(side), vars_of(side_of(gemm.fragment, side)), {gemm.c}},
                                 {name + "_fragment", memory});
    s.tensorize(copy.loops[1], std::make_shared<const Instruction>(ldmatrix(dtype, memory, tile.step_bytes)))
        .unroll({copy.loops[0]});
  };
  load_fragments(gemm.a.buffer, TileAxis::row, product.data, mma_rows);
  load_fragments(gemm.b.buffer, TileAxis::column, product.weights, mma_columns);
  gemm.tensorize(mma_sync(product, gemm.fragment), clear_registers(product, gemm.fragment));

  LastNest last{gemm};
  last.split_into_boxes();
  last.deal_to_lanes();
  return gemm.finish({.rings = {{gemm.b.buffer, {.writer = Engine::cp_async, .reader = Engine::threads}}},
                      .launch = {.resident = tile.resident}});
}

}  // namespace convmill::cuda
