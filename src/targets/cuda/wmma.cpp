#include "targets/cuda/gemm.h"
#include "targets/cuda/moves.h"
#include "targets/cuda/schedules.h"

namespace convmill::cuda {
namespace {

using namespace ir;

/// Which lane holds which element of a fragment is not specified, so only wmma's own calls reach one.
constexpr int64_t side = 16;
constexpr Memory wmma_sums{"wmma.sum", "wmma::fragment<wmma::accumulator, 16, 16, 16, float>",
                           "wmma::fragment<wmma::accumulator, 16, 16, 16, int>"};
constexpr Memory wmma_rows{"wmma.a", "wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major>",
                           "wmma::fragment<wmma::matrix_a, 16, 16, 16, signed char, wmma::row_major>"};
constexpr Memory wmma_columns{"wmma.b", "wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major>",
                              "wmma::fragment<wmma::matrix_b, 16, 16, 16, signed char, wmma::col_major>"};

std::shared_ptr<const Instruction> fragment_move(std::string name, DType dtype, Memory to_memory, Memory from_memory,
                                                 int64_t pitch, std::string text) {
  const Operand to = operand(Role::out, "to", dtype, {side, side}, to_memory),
                from = operand(Role::in, "from", dtype, {side, side}, from_memory).strided({pitch, 1});
  return std::make_shared<const Instruction>(Instruction{
      .name = std::move(name), .operands = {to, from}, .meaning = copying(to, from), .text = std::move(text)});
}

/// Turing copies through registers and has no pipeline, so several blocks on a multiprocessor hide each other's loads.
std::vector<Tile> wmma_tiles(const Product& product) {
  std::vector<Tile> tiles{{128, 128, 2, 4, 2}, {128, 64, 2, 2, 4}, {64, 64, 2, 2, 4}, {128, 32, 4, 1, 4},
                          {64, 32, 2, 2, 4},   {32, 32, 2, 2, 4},  {64, 16, 4, 1, 4}, {16, 64, 1, 4, 4}};
  for (Tile& tile : tiles) tile.step_bytes = product.shape.depth() > product.elements_in(32) ? 64 : 32;
  return tiles;
}

}  // namespace

Scheduled schedule_wmma(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer) {
  Product product{gpu, graph, layer};
  product.instruction_depth = side;
  const Tile tile = choose_tile(gpu, product, wmma_tiles(product));
  const int64_t down = tile.rows / tile.teams_down / side, across = tile.columns / tile.teams_across / side;
  const Var wm{"wm"}, wn{"wn"}, mt{"mt"}, nt{"nt"}, mi{"mi"}, ni{"ni"};
  Gemm gemm{gpu, graph, layer, product, tile, shared_memory()};
  Schedule& s = gemm.s;
  gemm.arrange({{wm, Digit::row, tile.teams_down},
                {mt, Digit::row, down},
                {mi, Digit::row, side},
                {wn, Digit::column, tile.teams_across},
                {nt, Digit::column, across},
                {ni, Digit::column, side}},
               {wm, wn, mt, nt, mi, ni}, 2);
  s.bind(wm, warps).bind(wn, warps).place("sum", wmma_sums).unroll({mt, nt});

  // Each fragment lies whole in shared memory, which aligns it to 32 bytes. Its rows lie an odd number of 16 bytes
  // apart, and neighbouring threads copy to neighbouring rows, so that neither side has bank conflicts.
  const int64_t pitch = is_float(product.data) ? 24 : side;
  const auto stage = [&](const std::string& name, int64_t rows, const Axes& axes, Memory memory) {
    const std::vector<Var> copy = numbered(name, 2), load = numbered(name + "_fragment", 3);
    const Var piece{name + "_piece"}, row{name + "_row"};
    s.split(copy[0], copy[0], row, 8)
        .split(copy[1], piece, copy[1], product.elements_in(widest_move))
        .reorder({piece, row});
    s.lay_out(name, {{1, side, gemm.depth / side}, {0, 1, rows}, {1, 1, side}});
    s.lay_out(name, {{0, 1, gemm.depth / side}, {1, 1, rows}, {2, 1, pitch}});
    gemm.share_copy({copy[0], piece, row, copy[1]});
    s.gather(name, gemm.kk, axes, {name + "_fragment", memory}).unroll({load[0]});
    s.tensorize(load[1], fragment_move("wmma::load_matrix_sync", product.data, memory, main_memory, pitch,
                                       fmt::format("wmma::load_matrix_sync($to, (const {} *)$from, $from.0);",
                                                   is_float(product.data) ? "half" : "signed char")));
  };
  stage("a", tile.rows, {{mt}, {mi}, {gemm.c}}, wmma_rows);
  stage("b", tile.columns, {{nt}, {ni}, {gemm.c}}, wmma_columns);

  // Each warp takes its sums through shared memory, and each lane then finishes half a row.
  const Var ewm{"ewm"}, ewn{"ewn"}, emt{"emt"}, ent{"ent"}, row{"row"}, column{"column"}, half{"half_row"};
  const Digits digits{
      {ewm, Digit::row, tile.teams_down},      {emt, Digit::row, down},      {row, Digit::row, side},
      {ewn, Digit::column, tile.teams_across}, {ent, Digit::column, across}, {column, Digit::column, side}};
  split_into(s, gemm.em, digits, Digit::row);
  split_into(s, gemm.ek, digits, Digit::column);
  s.reorder({ewm, ewn, emt, ent, row, column}).bind(ewm, warps).bind(ewn, warps).unroll({emt, ent});
  s.gather("sum", ent, {{row}, {column}}, {"sums", shared_memory()});
  s.tensorize(Var{"sums0"}, fragment_move("wmma::store_matrix_sync", product.sum, main_memory, wmma_sums, side,
                                          "wmma::store_matrix_sync($to, $from, 16, wmma::mem_row_major);"));
  s.split(column, half, column, side / 2).bind(row, lanes).bind(half, lanes);
  gemm.store_run(column, side / 2);

  Instruction multiply = gemm.product_from(mi, wmma_sums, wmma_rows, wmma_columns, side),
              clear = gemm.clear_from(mi, wmma_sums);
  multiply.name = multiply.mnemonic = "wmma::mma_sync";
  multiply.text = "wmma::mma_sync($sum, $a, $b, $sum);";
  clear.text = "wmma::fill_fragment($sum, 0);";
  gemm.tensorize(mi, multiply, clear);
  return gemm.finish({.launch = {.resident = tile.resident}});
}

}  // namespace convmill::cuda
