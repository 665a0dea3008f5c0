#include <algorithm>

#include "targets/cuda/matrix.h"
#include "targets/cuda/schedules.h"
#include "targets/cuda/tma.h"

namespace convmill::cuda {
namespace {

using namespace ir;

/// A pair shares the weights, which halves what either block reads of them.
std::vector<Tile> tcgen05_tiles(const Product& product) {
  std::vector<Tile> tiles;
  for (int64_t group = 1; group <= (product.rows() > tensor_lanes ? 2 : 1); ++group)
    for (const int64_t columns : {256, 128, 64, 32})
      tiles.push_back({.rows = tensor_lanes,
                       .columns = columns,
                       .blocks_down = group,
                       .is_pair = group == 2,
                       .step_bytes = tma_step_bytes(product),
                       .uses_tma = true,
                       .store_bytes = 4 * tma_store_bytes(warp_size)});
  return tiles;
}

}  // namespace

/// One thread issues the products, and the consumers take the sums from it through a second ring, in tensor memory.
Scheduled schedule_tcgen05(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer) {
  const Product product{gpu, graph, layer};
  const Tile tile = choose_tile(gpu, product, tcgen05_tiles(product));
  Gemm gemm{gpu, graph, layer, product, tile, shared_memory(tile.step_bytes)};
  Schedule& s = gemm.s;
  // Each lane finishes one row, at most 128 bytes at a time.
  const int64_t run = std::min({tile.columns, 128 / size_of(gemm.result_type()), int64_t{64}});
  gemm.arrange({}, tcgen05_layout(tile.blocks_down, tile.columns), run);
  s.place("sum", tensor_memory).pipeline(tile.reduces_in_cluster ? gemm.part : gemm.ko, 2);
  KernelPlan plan = load_by_tma(gemm, Engine::tcgen05);
  plan.rings["sum"] = {.writer = Engine::tcgen05, .reader = Engine::threads, .span = plan.rings.at(gemm.b.buffer).span};
  gemm.tensorize(tcgen05_mma(product, gemm.fragment, tile.step_bytes), tcgen05_clear(product, gemm.fragment));

  LastNest last{gemm};
  load_residual_by_tma(gemm, last, plan);
  last.split_into_boxes(false);
  const Staged values = s.gather("sum", last.box_loop(), {{gemm.em}, {gemm.ek}}, {"values", thread_memory});
  s.tensorize(values.loops[0], std::make_shared<const Instruction>(tcgen05_ld(product.sum, run, tile.columns)));
  store_by_tma(gemm, last, plan);
  last.deal_to_lanes();
  return gemm.finish(plan);
}

}  // namespace convmill::cuda
