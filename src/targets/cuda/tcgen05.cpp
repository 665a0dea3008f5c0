#include <algorithm>

#include "targets/cuda/moves.h"
#include "targets/cuda/schedules.h"
#include "targets/cuda/tma.h"

namespace convmill::cuda {
namespace {

using namespace ir;

/// Tensor memory has a lane for each of a block's 128 rows, and holds two tiles side by side.
constexpr int64_t tensor_lanes = 128;

std::string cta_group(const Tile& tile) { return fmt::format("ptx::cta_group_{}", tile.cluster); }

/// The types and the shape, as the instruction takes them in a register.
uint32_t instruction_descriptor(const Product& product, const Tile& tile) {
  const auto format = [](DType dtype) {
    return dtype == DType::float32 ? 2 : dtype == DType::bfloat16 || dtype == DType::int8 ? 1 : 0;
  };
  return (is_float(product.sum) ? 1 : 2) << 4 | format(product.data) << 7 | format(product.weights) << 10 |
         tile.columns / 8 << 17 | tile.rows / 16 << 24;
}

/// The whole tile, of one block or of a pair. After `clear`, the next one overwrites the sums.
Instruction tcgen05_mma(const Gemm& gemm, const Var& first) {
  const Product& product = gemm.product;
  Instruction multiply = gemm.product_from(first, tensor_memory, main_memory, main_memory, gemm.depth);
  multiply.name = "cuda.tcgen05_mma";
  multiply.mnemonic = "tcgen05.mma";
  multiply.text = fmt::format(
      "const uint64_t rows = @descriptor<{0}>($a) | 1ull << 46, columns = @descriptor<{0}>($b) | 1ull << 46;\n"
      "ptx::tcgen05_mma(ptx::kind_{1}, {2}, tensor + sums.slot * {3}, rows, columns, {4:#x}u, has_sums);\nhas_sums = "
      "true;",
      gemm.tile.step_bytes,
      !is_float(product.data)          ? "i8"
      : product.data == DType::float32 ? "tf32"
                                       : "f16",
      cta_group(gemm.tile), gemm.tile.columns, instruction_descriptor(product, gemm.tile));
  multiply.helpers = {shared_address_helper, descriptor_helper};
  return multiply;
}

/// Gives each lane of a warp some columns of its row. Where they start in the tile is advice.
std::shared_ptr<const Instruction> tcgen05_ld(const Gemm& gemm, int64_t count) {
  const Shape shape{warp_size, count};
  const Operand to = operand(Role::out, "to", gemm.product.sum, shape, thread_memory);
  const Operand from =
      operand(Role::in, "from", gemm.product.sum, shape, tensor_memory).strided({gemm.tile.columns, 1});
  return std::make_shared<const Instruction>(
      Instruction{.name = "cuda.tcgen05_ld",
                  .operands = {to, from, number("column")},
                  .meaning = copying(to, from),
                  .text = fmt::format("@load_sums<{}>($to, tensor + (warp * 32 << 16) + sums.slot * {} + $column);",
                                      count, gemm.tile.columns),
                  .helpers = {R"(template <int count, class Sum>
static __device__ inline void @load_sums(Sum *sums, uint32_t address) {
  uint32_t words[count];
  ptx::tcgen05_ld_32x32b(words, address);
  ptx::tcgen05_wait_ld();
#pragma unroll
  for (int k = 0; k < count; ++k) asm volatile("" : "+r"(words[k])::"memory"); /* no use may move before the wait */
  memcpy(sums, words, sizeof words);
})"}});
}

/// A pair shares each factor of a tile of 256 rows, which halves what either block reads of the weights.
std::vector<Tile> tcgen05_tiles(const Gpu& gpu, const Product& product) {
  constexpr int64_t most_stages = 8;
  std::vector<Tile> tiles;
  for (const int64_t cluster : {1, 2}) {
    for (const int64_t columns : {256, 128, 64, 32}) {
      Tile tile{.rows = tensor_lanes * cluster,
                .columns = columns,
                .teams_down = cluster,
                .cluster = cluster,
                .step_bytes = tma_step_bytes(product),
                .tap_by_tap = true};
      const int64_t room = gpu.shared_bytes - 3 * Launch::shared_alignment - 4 * tma_store_bytes(warp_size, 128);
      tile.stages = static_cast<int>(std::min(most_stages, room / tile.stage_bytes()));
      if (cluster == 1 || product.rows() > tensor_lanes) tiles.push_back(tile);
    }
  }
  return tiles;
}

/// One thread issues the products, and frees each stage when they have read it. The workers take the sums from it
/// through a second ring. In a pair that thread serves both blocks.
void add_tensor_roles(const Tile& tile, Teamwork& teamwork) {
  const bool is_pair = tile.cluster > 1;
  const std::string group = cta_group(tile);
  const auto when_summed = [&](const std::string& barrier) {
    return is_pair ? fmt::format("ptx::tcgen05_commit_multicast({}, {}, 3);\n", group, barrier)
                   : fmt::format("ptx::tcgen05_commit({}, {});\n", group, barrier);
  };
  const std::string before = "ptx::tcgen05_fence_before_thread_sync();\n",
                    after = "ptx::tcgen05_fence_after_thread_sync();\n";
  const std::string meet =
      "__syncwarp();\n" + before +
      (is_pair ? "ptx::barrier_cluster_arrive();\nptx::barrier_cluster_wait();\n" : "__syncthreads();\n") + after;
  Handover& loads = teamwork.handovers.at("b");
  loads.before_reading = "loads.await_full();\n" + after;
  loads.after_reading = when_summed("loads.empty()") + "loads.advance();";
  teamwork.handovers["sum"] = {
      .filler = is_pair ? Handover::Filler::first_thread : Handover::Filler::own_thread,
      .slot = "sums.slot",
      .before_filling = "sums.await_empty();\n" + after,
      .after_filling = when_summed("sums.full()") + "sums.advance();",
      .before_reading = "sums.await_full();\n" + after,
      .after_reading =
          before +
          (is_pair
               ? R"(asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(@in_first_block(sums.empty())) : "memory");)"
               : "ptx::mbarrier_arrive(sums.empty());") +
          "\nsums.advance();"};
  if (is_pair) teamwork.helpers.emplace_back(first_block_helper);
  teamwork.start += fmt::format(
      "@ring<2> sums{{(uint64_t *)signals + 32}};\nif (thread == 0) sums.start(1, {0});\n__syncwarp();\n"
      "if (warp == 0) ptx::tcgen05_alloc({1}, (uint32_t *)(signals + 64), {2});\n{3}"
      "if (warp == 0) ptx::tcgen05_relinquish_alloc_permit({1});\nconst uint32_t tensor = *(const uint32_t *)(signals "
      "+ 64);\n",
      tile.rows, group, 2 * tile.columns, meet);
  teamwork.other_start = "bool has_sums = false;";
  teamwork.end = fmt::format("{}if (warp == 0) ptx::tcgen05_dealloc({}, tensor, {});", meet, group, 2 * tile.columns);
  teamwork.other_threads = 2 * warp_size;
}

}  // namespace

Scheduled schedule_tcgen05(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer) {
  const Product product{gpu, graph, layer};
  const Tile tile = choose_tile(gpu, product, tcgen05_tiles(gpu, product));
  Gemm gemm{gpu, graph, layer, product, tile, shared_memory(tile.step_bytes)};
  Schedule& s = gemm.s;
  const Var half{"half"}, w{"w"}, mi{"mi"}, ni{"ni"};
  gemm.arrange({{half, Digit::row, tile.cluster},
                {w, Digit::row, 4},
                {mi, Digit::row, warp_size},
                {ni, Digit::column, tile.columns}},
               {half, w, mi, ni}, 0);
  s.place("sum", tensor_memory).pipeline(gemm.ko, 2);
  Teamwork teamwork = load_by_tma(gemm, 1);
  Instruction clear = gemm.clear_from(half, tensor_memory);
  clear.text = "has_sums = false;";
  gemm.tensorize(half, tcgen05_mma(gemm, half), clear);

  // Each lane finishes one row, at most 128 bytes at a time.
  const int64_t run = std::min({tile.columns, 128 / size_of(gemm.result_type()), int64_t{64}});
  const Var ehalf{"ehalf"}, ew{"ew"}, enb{"enb"}, row{"row"}, column{"column"};
  const Digits digits{{ehalf, Digit::row, tile.cluster},
                      {ew, Digit::row, 4},
                      {row, Digit::row, warp_size},
                      {enb, Digit::column, tile.columns / run},
                      {column, Digit::column, run}};
  split_into(s, gemm.em, digits, Digit::row);
  split_into(s, gemm.ek, digits, Digit::column);
  s.reorder({ehalf, ew, enb, row, column}).bind(ehalf, pair).bind(ew, warps);
  s.gather("sum", enb, {{row}, {column}}, {"values", thread_memory});
  s.tensorize(Var{"values0"}, tcgen05_ld(gemm, run), {{"column", enb * run}});
  store_by_tma(gemm, enb, row, column, {warp_size, run}, {ehalf * tensor_lanes + ew * warp_size, enb * run}, teamwork);
  s.bind(row, lanes);
  gemm.store_run(column, run);
  add_tensor_roles(tile, teamwork);
  return gemm.finish(teamwork);
}

}  // namespace convmill::cuda
