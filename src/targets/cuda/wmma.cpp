#include "targets/cuda/last_nest.h"
#include "targets/cuda/matrix.h"
#include "targets/cuda/moves.h"
#include "targets/cuda/schedules.h"

namespace convmill::cuda {
namespace {

using namespace ir;

/// Turing copies through registers and has no pipeline, so several blocks on a multiprocessor hide each other's loads.
std::vector<Tile> wmma_tiles(const Product& product) {
  const auto of = [&](int64_t rows, int64_t columns, int64_t down, int64_t across) {
    return Tile{.rows = rows,
                .columns = columns,
                .warps_down = down,
                .warps_across = across,
                .resident = 16 / (down * across),
                .step_bytes = product.shape.depth() > product.elements_in(32) ? 64 : 32};
  };
  return {of(128, 128, 2, 4), of(128, 64, 2, 2), of(64, 64, 2, 2), of(128, 32, 4, 1),
          of(64, 32, 2, 2),   of(32, 32, 2, 2),  of(64, 16, 4, 1), of(16, 64, 1, 4)};
}

}  // namespace

Scheduled schedule_wmma(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer) {
  constexpr int64_t side = wmma_side;
  Product product{gpu, graph, layer};
  product.instruction_depth = side;
  const Tile tile = choose_tile(gpu, product, wmma_tiles(product));
  Gemm gemm{gpu, graph, layer, product, tile, shared_memory()};
  Schedule& s = gemm.s;
  gemm.arrange({{.var = {"wm"}, .side = TileAxis::row, .extent = tile.warps_down, .workers = warps},
                {.var = {"wn"}, .side = TileAxis::column, .extent = tile.warps_across, .workers = warps},
                {.var = {"mt"}, .side = TileAxis::row, .extent = tile.rows / tile.warps_down / side},
                {.var = {"nt"}, .side = TileAxis::column, .extent = tile.columns / tile.warps_across / side}},
               wmma_layout(), side);
  s.place("sum", wmma_sums);

  // Each fragment lies whole in shared memory, which aligns it to 32 bytes. Its rows lie an odd number of 16 bytes
  // apart, and neighbouring threads copy to neighbouring rows, so that neither side has bank conflicts.
  const int64_t pitch = is_float(product.data) ? 24 : side;
  const auto stage = [&](const Staged& factor, int64_t rows, TileAxis::Side which, Memory memory) {
    const auto& [name, copy] = factor;
    const Var piece{name + "_piece"}, row{name + "_row"};
    s.split(copy[0], copy[0], row, 8)
        .split(copy[1], piece, copy[1], product.elements_in(widest_move))
        .reorder({piece, row});
    s.lay_out(name, {{1, side, gemm.depth / side}, {0, 1, rows}, {1, 1, side}});
    s.lay_out(name, {{0, 1, gemm.depth / side}, {1, 1, rows}, {2, 1, pitch}});
    gemm.share_copy({copy[0], piece, row, copy[1]});
    const Staged load = s.gather(name, gemm.kk, {gemm.repeats(which), vars_of(side_of(gemm.fragment, which)), {gemm.c}},
                                 {name + "_fragment", memory});
    s.unroll({load.loops[0]})
        .tensorize(load.loops[1], std::make_shared<const Instruction>(wmma_load(product.data, memory, pitch)));
  };
  stage(gemm.a, tile.rows, TileAxis::row, wmma_rows);
  stage(gemm.b, tile.columns, TileAxis::column, wmma_columns);

  // Each warp takes its sums through shared memory, and each lane then finishes half a row, or what an epilogue takes.
  LastNest last{gemm};
  last.split_into_boxes();
  const Staged sums = s.gather("sum", last.box_loop(), {{gemm.em}, {gemm.ek}}, {"sums", shared_memory()});
  s.tensorize(sums.loops[0], std::make_shared<const Instruction>(wmma_store(product.sum)));
  const Var half{"half_row"};
  const int64_t run = gpu.runs_epilogue && size_of(gemm.result_type()) == 1 ? side : side / 2;
  s.split(gemm.ek, half, gemm.ek, run).bind(gemm.em, lanes).bind(half, lanes);
  gemm.store_run(gemm.ek, run);
  gemm.tensorize(wmma_mma(product), wmma_clear(product));
  return gemm.finish({.launch = {.resident = tile.resident}});
}

}  // namespace convmill::cuda
