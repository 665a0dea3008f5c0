#include <algorithm>

#include "emit/c_expr.h"
#include "targets/cuda/fragments.h"
#include "targets/cuda/moves.h"
#include "targets/cuda/schedules.h"

namespace convmill::cuda {
namespace {

using namespace ir;

/// 16 rows of 32 bytes, in four registers of each lane.
constexpr Memory mma_rows{"mma.a", "uint4", "uint4"}, mma_columns{"mma.b", "uint4", "uint4"};

constexpr const char* ldmatrix_helper =
    R"(/* Loads 16 rows of 32 bytes, given the start of the first. Each lane names one 16-byte piece, in the order that the
   factor's registers have. The rows are swizzled, and the first is a multiple of 16. */
template <int row_bytes, bool is_b, bool is_tf32>
static __device__ inline uint4 @ldmatrix(const void *first) {
  const uint32_t lane = threadIdx.x % 32, row = is_b ? lane % 8 + lane / 16 * 8 : lane % 16;
  const uint32_t piece = (is_b ? lane / 8 % 2 : lane / 16) * 16 ^ (row * row_bytes >> 3 & (row_bytes - 16));
  uint32_t r[4];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"((@shared_address(first) + row * row_bytes) ^ piece) : "memory");
  for (int k = 0; is_tf32 && k < 4; ++k) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(r[k]) : "f"(__uint_as_float(r[k])));
  return make_uint4(r[0], r[1], r[2], r[3]);
})";

std::shared_ptr<const Instruction> ldmatrix(const Gemm& gemm, DType dtype, Memory memory) {
  const Shape shape{16, gemm.product.instruction_depth};
  const Operand to = operand(Role::out, "to", dtype, shape, memory),
                from = operand(Role::in, "from", dtype, shape).strided({gemm.depth, 1});
  return std::make_shared<const Instruction>(
      Instruction{.name = "cuda.ldmatrix",
                  .operands = {to, from},
                  .meaning = copying(to, from),
                  .text = fmt::format("$to = @ldmatrix<{}, {}, {}>($from);", gemm.tile.step_bytes,
                                      memory == mma_columns, dtype == DType::float32),
                  .helpers = {shared_address_helper, ldmatrix_helper}});
}

/// Two side by side, which make 16 columns.
Instruction mma_sync(const Gemm& gemm, const Var& first) {
  const Product& product = gemm.product;
  const std::string_view data = ptx_type(product.data, true);
  Instruction both = gemm.product_from(first, thread_memory, mma_rows, mma_columns, product.instruction_depth);
  both.name = "cuda.mma_sync";
  both.mnemonic = "mma.sync";
  both.text = fmt::format("@mma_{}($sum, $a, $b);", data);
  both.helpers = {fmt::format(R"(static __device__ inline void @mma_{0}({1} *d, uint4 a, uint4 b) {{
  for (int k = 0; k < 2; ++k, d += 4)
    asm volatile("mma.sync.aligned.m16n8k{2}.row.col.{3}.{0}.{4}.{3} {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
        : "+{5}"(d[0]), "+{5}"(d[1]), "+{5}"(d[2]), "+{5}"(d[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(k ? b.z : b.x), "r"(k ? b.w : b.y));
}})",
                              data, c_type(product.sum), product.instruction_depth, ptx_type(product.sum, false),
                              ptx_type(product.weights, true), is_float(product.sum) ? 'f' : 'r')};
  return both;
}

bool has_aligned_channels(const Product& product) {
  return product.shape.in_channels % product.elements_in(widest_move) == 0;
}

/// A warp has at most 64 by 64 sums, which is half its registers. 96 KiB is what the smaller sm_8x cards give a block.
std::vector<Tile> mma_tiles(const Gpu& gpu, const Product& product) {
  constexpr int64_t most_bytes = 96 * 1024;
  std::vector<Tile> tiles{{128, 64, 2, 2, 3}, {64, 64, 2, 2, 4},  {128, 32, 4, 1, 4}, {64, 32, 2, 2, 4},
                          {32, 32, 2, 2, 4},  {128, 16, 4, 1, 4}, {64, 16, 4, 1, 4},  {16, 64, 1, 4, 4}};
  if (has_aligned_channels(product))
    tiles.insert(
        tiles.end(),
        {{128, 128, 2, 2, 2}, {256, 128, 4, 2, 1}, {128, 256, 2, 4, 1}, {256, 64, 4, 1, 2}, {64, 128, 2, 2, 3}});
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

Scheduled schedule_mma(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer) {
  const Product product{gpu, graph, layer};
  const Tile tile = choose_tile(gpu, product, mma_tiles(gpu, product));
  Gemm gemm{gpu, graph, layer, product, tile, shared_memory(tile.step_bytes)};
  Schedule& s = gemm.s;
  const int64_t down = tile.rows / tile.teams_down / 16, columns = tile.columns / tile.teams_across;
  const int64_t run = std::min(widest_move / size_of(gemm.result_type()), columns / 4);
  const Var wm{"wm"}, mt{"mt"}, hi{"hi"}, quad{"quad"}, wn{"wn"}, nb{"nb"}, t{"t"}, nt{"nt"}, second{"second"},
      odd{"odd"};
  gemm.arrange({{wm, Digit::row, tile.teams_down},
                {mt, Digit::row, down},
                {hi, Digit::row, 2},
                {quad, Digit::row, 8},
                {wn, Digit::column, tile.teams_across},
                {nb, Digit::column, columns / 4 / run},
                {t, Digit::column, 4},
                {nt, Digit::column, run / 4},
                {second, Digit::column, 2},
                {odd, Digit::column, 2}},
               {wm, wn, mt, nb, nt, second, hi, quad, t, odd}, 2);
  s.bind(wm, warps).bind(wn, warps).place("sum", thread_memory).unroll({mt, nb, nt}).pipeline(gemm.step, tile.stages);

  // Where the channels allow no wide loads a thread gathers single elements, and keeps to one pixel to save on indices.
  const Var a0{"a0"}, a1{"a1"}, pieces{"pieces"};

  if (has_aligned_channels(product)) {
    gemm.share_copy({a0, a1});
  } else {
    s.split(a1, pieces, a1, product.elements_in(widest_move)).reorder({pieces, a0});
    gemm.share_copy({pieces, a0, a1});
  }
  gemm.share_copy(numbered("b", 2));
  s.gather("a", gemm.kk, {{mt}, {hi, quad}, {gemm.c}}, {"a_fragment", mma_rows});
  s.gather("b", gemm.kk, {{nb, nt}, {second, t, odd}, {gemm.c}}, {"b_fragment", mma_columns});
  s.tensorize(Var{"a_fragment1"}, ldmatrix(gemm, product.data, mma_rows));
  s.tensorize(Var{"b_fragment1"}, ldmatrix(gemm, product.weights, mma_columns))
      .unroll({{"a_fragment0"}, {"b_fragment0"}});
  gemm.tensorize(second, mma_sync(gemm, second), clear_registers(gemm, second, 8));

  const Var ewm{"ewm"}, ewn{"ewn"}, emt{"emt"}, enb{"enb"}, row{"row"}, column{"column"};
  const Digits digits{{ewm, Digit::row, tile.teams_down},
                      {emt, Digit::row, down},
                      {row, Digit::row, 16},
                      {ewn, Digit::column, tile.teams_across},
                      {enb, Digit::column, columns / 4 / run},
                      {column, Digit::column, 4 * run}};
  split_into(s, gemm.em, digits, Digit::row);
  split_into(s, gemm.ek, digits, Digit::column);
  s.reorder({ewm, ewn, enb, emt, row, column}).bind(ewm, warps).bind(ewn, warps).unroll({enb, emt});
  store_fragments(gemm, row, column, run);

  const Handover copies{.after_filling = R"(asm volatile("cp.async.commit_group;");)",
                        .before_reading = fmt::format(R"(asm volatile("cp.async.wait_group {};" ::: "memory");)"
                                                      "\n__syncthreads();",
                                                      tile.stages - 2)};
  return gemm.finish({.handovers = {{"b", copies}}, .launch = {.resident = tile.resident}});
}

}  // namespace convmill::cuda
