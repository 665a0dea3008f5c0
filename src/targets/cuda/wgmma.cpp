#include <fmt/format.h>

#include <algorithm>

#include "emit/c_expr.h"
#include "targets/cuda/fragments.h"
#include "targets/cuda/moves.h"
#include "targets/cuda/schedules.h"
#include "targets/cuda/tma.h"

namespace convmill::cuda {
namespace {

using namespace ir;

/// 64 rows by all the tile's columns, from two factors in shared memory.
Instruction wgmma(const Gemm& gemm, const Var& first) {
  const Product& product = gemm.product;
  const int64_t count = gemm.tile.columns / 2;
  std::vector<std::string> places, sums;
  for (int64_t k = 0; k < count; ++k) {
    places.push_back(fmt::format("{}%{}", k % 16 == 0 ? "\"\n      \"" : " ", k));
    sums.push_back(
        fmt::format("{}\"+{}\"(d[{}])", k % 8 == 0 ? "\n      " : " ", is_float(product.sum) ? 'f' : 'r', k));
  }
  const std::string name = fmt::format("@wgmma_{}_{}", ptx_type(product.data, true), gemm.tile.columns);
  const std::string_view signs_and_layouts = !is_float(product.data)          ? ""
                                             : product.data == DType::float32 ? ", 1, 1"
                                                                              : ", 1, 1, 0, 0";
  Instruction multiply = gemm.product_from(first, thread_memory, main_memory, main_memory, gemm.depth);
  multiply.name = "cuda.wgmma";
  multiply.mnemonic = "wgmma.mma_async";
  multiply.text = fmt::format("{0}($sum, @descriptor<{1}>($a), @descriptor<{1}>($b));", name, gemm.tile.step_bytes);
  multiply.helpers = {
      shared_address_helper, descriptor_helper,
      fmt::format(R"(static __device__ inline void {}({} *d, uint64_t a, uint64_t b) {{
  asm volatile("wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{} {{{}}}, %{}, %{}, 1{};"
      :{}
      : "l"(a), "l"(b) : "memory");
}})",
                  name, c_type(product.sum), gemm.tile.columns, product.instruction_depth, ptx_type(product.sum, false),
                  ptx_type(product.data, true), ptx_type(product.weights, true), fmt::join(places, ","), count,
                  count + 1, signs_and_layouts, fmt::join(sums, ","))};
  return multiply;
}

constexpr const char* pin_helper = R"(/* Keeps the compiler from moving the use of sums across a fence or a wait. */
template <int count, class Sum>
static __device__ inline void @pin(Sum (&sums)[count]) {
#pragma unroll
  for (int k = 0; k < count; ++k) {
    if constexpr (Sum(0.5) > 0) asm volatile("" : "+f"(sums[k])::"memory");
    else asm volatile("" : "+r"(sums[k])::"memory");
  }
})";

/// A lane stores 32 bytes, so that a warp's rows have the 128 that suit TMA.
int64_t run_of(int64_t columns, DType stored) { return std::min(32 / size_of(stored), columns / 4); }

/// A warpgroup has at most 128 sums for each thread. Two blocks on a multiprocessor take turns at the tensor cores,
/// which hides the end of a tile; one large block reads less.
std::vector<Tile> wgmma_tiles(const Gpu& gpu, const Product& product) {
  constexpr int64_t most_stages = 8;
  std::vector<Tile> tiles{{128, 256, 2, 1, 1}, {256, 128, 2, 1, 1}, {128, 128, 1, 1, 2}, {128, 128, 2, 1, 1},
                          {192, 128, 3, 1, 1}, {192, 64, 3, 1, 1},  {256, 64, 2, 1, 1},  {128, 64, 1, 1, 2},
                          {64, 128, 1, 1, 2},  {64, 64, 1, 1, 2},   {128, 32, 1, 1, 2},  {64, 32, 1, 1, 2}};
  for (Tile& tile : tiles) {
    tile.tap_by_tap = true;
    tile.step_bytes = tma_step_bytes(product);
    const int64_t room = gpu.shared_bytes / tile.resident - 2 * Launch::shared_alignment -
                         4 * tile.teams_down * tma_store_bytes(16, 128);
    tile.stages = static_cast<int>(std::min(most_stages, room / tile.stage_bytes()));
  }
  return tiles;
}

}  // namespace

Scheduled schedule_wgmma(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer) {
  const Product product{gpu, graph, layer};
  const Tile tile = choose_tile(gpu, product, wgmma_tiles(gpu, product));
  Gemm gemm{gpu, graph, layer, product, tile, shared_memory(tile.step_bytes)};
  Schedule& s = gemm.s;
  const int64_t down = tile.rows / tile.teams_down / 64, run = run_of(tile.columns, gemm.result_type()),
                across = tile.columns / 4 / run;
  const Var wg{"wg"}, mt{"mt"}, w{"w"}, hi{"hi"}, quad{"quad"}, nb{"nb"}, t{"t"}, nt{"nt"}, odd{"odd"};
  gemm.arrange({{wg, Digit::row, tile.teams_down},
                {mt, Digit::row, down},
                {w, Digit::row, 4},
                {hi, Digit::row, 2},
                {quad, Digit::row, 8},
                {nb, Digit::column, across},
                {t, Digit::column, 4},
                {nt, Digit::column, run / 2},
                {odd, Digit::column, 2}},
               {wg, mt, nb, nt, w, hi, quad, t, odd}, 1);
  s.bind(wg, warpgroups).place("sum", thread_memory).unroll({mt});
  Teamwork teamwork = load_by_tma(gemm, 4 * tile.teams_down);
  gemm.tensorize(nb, wgmma(gemm, nb), clear_registers(gemm, nb, tile.columns / 2));

  const Var ewg{"ewg"}, emt{"emt"}, ew{"ew"}, enb{"enb"}, row{"row"}, column{"column"};
  const Digits digits{
      {ewg, Digit::row, tile.teams_down}, {emt, Digit::row, down},         {ew, Digit::row, 4}, {row, Digit::row, 16},
      {enb, Digit::column, across},       {column, Digit::column, 4 * run}};
  split_into(s, gemm.em, digits, Digit::row);
  split_into(s, gemm.ek, digits, Digit::column);
  s.reorder({ewg, ew, emt, enb, row, column}).bind(ewg, warpgroups).bind(ew, warps).unroll({emt, enb});
  store_by_tma(gemm, enb, row, column, {16, 4 * run}, {(ewg * down + emt) * 64 + ew * 16, enb * (4 * run)}, teamwork);
  store_fragments(gemm, row, column, run);

  // One step's products stay in flight while the next step's are issued, so a stage is freed one step late.
  Handover& loads = teamwork.handovers.at("b");
  loads.before_reading =
      "loads.await_full();\n@pin(sum);\n"
      R"(asm volatile("wgmma.fence.sync.aligned;" ::: "memory");)";
  loads.after_reading =
      R"(asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
if (held && is_elected) ptx::mbarrier_arrive(held);
held = loads.empty();
loads.advance();)";
  loads.after_loop = R"(asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
@pin(sum);
if (is_elected) ptx::mbarrier_arrive(held);
held = nullptr;)";
  teamwork.helpers.emplace_back(pin_helper);
  teamwork.start += "__syncthreads();";
  teamwork.worker_start += "uint64_t *held = nullptr;\n";

  // The loading thread's warpgroup gives up its registers to those that hold many sums.
  constexpr int64_t all_registers = 65536, loading = 40, most = 232;
  teamwork.other_threads = warpgroup_size;
  if (down * tile.columns / 2 > 64) {
    const int64_t even = all_registers / tile.resident / (tile.teams_down + 1) / warpgroup_size / 8 * 8;
    const int64_t summing = std::min(most, (even + (even - loading) / tile.teams_down) / 8 * 8);
    teamwork.worker_start += fmt::format(R"(asm volatile("setmaxnreg.inc.sync.aligned.u32 {};");)", summing);
    teamwork.other_start = fmt::format(R"(asm volatile("setmaxnreg.dec.sync.aligned.u32 {};");)", loading);
  }
  return gemm.finish(teamwork);
}

}  // namespace convmill::cuda
