#include "targets/cuda/tma.h"

#include <algorithm>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "targets/cuda/moves.h"

namespace convmill::cuda {

const char* const descriptor_helper = R"(template <int row_bytes>
static __device__ inline uint64_t @descriptor(const void *first) {
  constexpr uint64_t swizzle = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3, eight_rows = 8 * row_bytes / 16;
  return swizzle << 62 | eight_rows << 32 | 1 << 16 | (@shared_address(first) & 0x3ffff) >> 4;
})";

const char* const first_block_helper = R"(/* The address of the same barrier in the first block of the pair. */
static __device__ inline uint32_t @in_first_block(const uint64_t *barrier) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, 0;" : "=r"(address) : "r"(@shared_address(barrier)));
  return address;
})";

namespace {

using namespace ir;

constexpr const char* ring_helper =
    R"(#include <cuda/ptx>

namespace ptx = cuda::ptx;

/* One thread's place in a ring of stages, each with a barrier for "full" and one for "empty". */
template <int stages>
struct @ring {
  uint64_t *barriers;
  int slot = 0;
  uint32_t phase = 0;

  __device__ uint64_t *full() const { return barriers + slot; }
  __device__ uint64_t *empty() const { return barriers + stages + slot; }
  __device__ void start(uint32_t writers, uint32_t readers) const {
    for (int k = 0; k < 2 * stages; ++k) ptx::mbarrier_init(barriers + k, k < stages ? writers : readers);
    ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
    ptx::fence_proxy_async();
  }
  /* A wait that would never end traps instead. */
  __device__ static void wait(uint64_t *barrier, uint32_t parity) {
    for (uint32_t tries = 0; !ptx::mbarrier_try_wait_parity(barrier, parity);)
      if (++tries >> 26) __trap();
  }
  __device__ void await_full() const { wait(full(), phase); }
  __device__ void await_empty() const { wait(empty(), phase ^ 1); }
  __device__ void advance() {
    if (++slot == stages) slot = 0, phase ^= 1;
  }
};)";

/// The toolkit has no wrapper for this mode. Both blocks of a pair count their bytes on the first block's barrier.
std::string im2col_helper(bool is_pair) {
  return fmt::format(
      R"(static __device__ inline void @load_pixels{0}(void *tile, const void *map, uint64_t *barrier, int c, int x, int y, int n,
    uint16_t across, uint16_t down) {{
  asm volatile("cp.async.bulk.tensor.4d.im2col{1}.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {{%3, %4, %5, %6}}], [%2], {{%7, %8}};"
               ::"r"(@shared_address(tile)), "l"(map), "r"(@{2}(barrier)), "r"(c), "r"(x), "r"(y), "r"(n), "h"(across), "h"(down)
               : "memory");
}})",
      is_pair ? "_in_pair" : "", is_pair ? ".cta_group::2" : "", is_pair ? "in_first_block" : "shared_address");
}

constexpr const char* pair_rows_helper =
    R"(static __device__ inline void @load_rows_in_pair(void *tile, const void *map, uint64_t *barrier, int row) {
  asm volatile("cp.async.bulk.tensor.2d.cta_group::2.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, %3}], [%2];"
               ::"r"(@shared_address(tile)), "l"(map), "r"(@in_first_block(barrier)), "r"(row) : "memory");
})";

View whole_view(const Buffer& buffer, std::vector<int64_t> strides) {
  return {{buffer, std::vector<Expr>(buffer->shape.size(), 0)}, std::move(strides)};
}

/// The rows of a staged factor that one block loads.
View share_of(const Gemm& gemm, const std::string& name, const Expr& block) {
  return {{gemm.s.buffer(name), {block, 0, 0}}, {gemm.depth, 1}};
}

/// In im2col mode the engine walks from output pixel to output pixel, across rows and images, and reads for each the
/// channels under one tap. Whatever lies outside the tensor is zero.
Instruction load_pixels(const Gemm& gemm) {
  const ConvShape& shape = gemm.product.shape;
  const graph::Slide &down = shape.op.rows, &across = shape.op.columns;
  const bool is_pair = gemm.tile.cluster > 1;
  const Buffer whole = gemm.s.buffer("data");
  const Operand tile = operand(Role::out, "tile", whole->dtype, {gemm.tile.rows / gemm.tile.cluster, gemm.depth});
  const Operand data = operand(Role::in, "data", whole->dtype, whole->shape);
  const Operand first = number("first"), ry = number("ry").within({0, shape.taps_down - 1}),
                rx = number("rx").within({0, shape.taps_across - 1}), channel = number("channel");

  // The element for a pixel and a channel that exist, with only the tests for padding that they need.
  const Var pixel{"pixel"}, y{"y"}, x{"x"}, c{"c"}, i{"i"}, j{"j"};
  const Scope ranges = Scope{}
                           .with(pixel, {0, gemm.product.rows() - 1})
                           .with(y, *ry.range)
                           .with(x, *rx.range)
                           .with(c, {0, whole->shape[3] - 1});
  Expr element =
      simplify(load(data.at(pixel / (shape.rows * shape.columns), position(down, pixel / shape.columns % shape.rows, y),
                            position(across, pixel % shape.columns, x), c),
                    {1, 2}, 0),
               ranges);
  element = select(both(less(pixel, gemm.product.rows()), less(c, whole->shape[3])), element, 0);
  for (const auto& [var, value] : {std::pair{pixel, first() + i}, {y, ry()}, {x, rx()}, {c, channel() + j}})
    element = substitute(element, var, value);

  std::vector<std::string> helpers{shared_address_helper, im2col_helper(is_pair)};
  if (is_pair) helpers.insert(helpers.begin() + 1, first_block_helper);
  return {.name = "tma.load_im2col",
          .operands = {tile, data, first, ry, rx, channel},
          .meaning = nest({{i, j}}, tile.buffer->shape, {Store{tile.at(i, j), element}}),
          .text = fmt::format("const int pixel = $first;\n@load_pixels{0}($tile, &data_map, loads.full(), $channel, "
                              "pixel % {1} * {2} - {3}, "
                              "pixel / {1} % {4} * {5} - {6}, pixel / {7}, ($rx) * {8}, ($ry) * {9});",
                              is_pair ? "_in_pair" : "", shape.columns, across.stride, across.pad_before, shape.rows,
                              down.stride, down.pad_before, shape.rows * shape.columns, across.dilation, down.dilation),
          .helpers = helpers};
}

Instruction load_rows(const Gemm& gemm, int64_t all_rows) {
  const Operand tile =
      operand(Role::out, "tile", gemm.product.weights, {gemm.tile.columns / gemm.tile.cluster, gemm.depth});
  const Operand weights = operand(Role::in, "weights", gemm.product.weights, {all_rows, gemm.depth}),
                row = number("row");
  const Var i{"i"}, j{"j"};
  Instruction rows{.name = "tma.load",
                   .operands = {tile, weights, row},
                   .meaning = nest({{i, j}}, tile.buffer->shape, {Store{tile.at(i, j), weights(row() + i, j)}}),
                   .text =
                       "ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, $tile, &weights_map, {0, "
                       "$row}, loads.full());"};
  if (gemm.tile.cluster == 1) return rows;
  rows.text = "@load_rows_in_pair($tile, &weights_map, loads.full(), $row);";
  rows.helpers = {shared_address_helper, first_block_helper, pair_rows_helper};
  return rows;
}

/// What hangs over the matrix's edge is dropped.
Instruction store_box(DType dtype, const Shape& matrix, const Shape& box) {
  const Operand out = operand(Role::out, "out", dtype, matrix), tile = operand(Role::in, "tile", dtype, box);
  const Operand row = number("row"), column = number("column");
  const Var i{"i"}, j{"j"};
  const If inside{both(less(row() + i, matrix[0]), less(column() + j, matrix[1])),
                  {Store{out.at(row() + i, column() + j), tile(i, j)}}};
  return {.name = "tma.store",
          .operands = {out, tile, row, column},
          .meaning = nest({{i, j}}, box, {inside}),
          .text =
              "if (is_elected) ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &out_map, {$column, "
              "$row}, $tile);"};
}

int64_t upper_corner(const graph::Slide& slide, int64_t taps) { return slide.pad_after - (taps - 1) * slide.dilation; }

}  // namespace

int64_t tma_step_bytes(const Product& product) {
  const ConvShape& shape = product.shape;
  const auto require = [](bool holds, std::string_view what) {
    if (!holds) throw ScheduleError{"tma", "TMA needs {}", what};
  };
  for (const auto& [slide, taps] : {std::pair{shape.op.rows, shape.taps_down}, {shape.op.columns, shape.taps_across}}) {
    require(slide.stride <= 8, "strides of at most 8");
    require(slide.pad_before <= 128 && std::abs(upper_corner(slide, taps)) <= 127 && slide.span(taps) <= 255,
            "padding and filters that reach at most 127 pixels");
  }
  // A step that runs past a group's channels would read the next group, not zeros.
  const int64_t bytes = shape.in_channels * size_of(product.data);
  require(bytes >= 32 && bytes % (shape.op.groups > 1 ? 32 : 16) == 0,
          "at least 32 bytes of channels, in multiples of 16 (in groups, of 32)");
  int64_t step = 128;
  while (step > 32 &&
         (step > bytes || (shape.op.groups > 1 ? bytes % step != 0 : round_up(bytes, step) * 3 > bytes * 4)))
    step /= 2;
  return step;
}

Teamwork load_by_tma(Gemm& gemm, int64_t readers) {
  const ConvShape& shape = gemm.product.shape;
  const Tile& tile = gemm.tile;
  Schedule& s = gemm.s;
  const Var a0{"a0"}, b0{"b0"}, a_half{"a_half"}, b_half{"b_half"};
  const int64_t rows = tile.rows / tile.cluster, columns = tile.columns / tile.cluster;
  s.split(a0, a_half, a0, rows).lay_out("a", {{0, rows, tile.cluster}, {0, 1, rows}, {1, 1, gemm.depth}});
  s.split(b0, b_half, b0, columns).lay_out("b", {{0, columns, tile.cluster}, {0, 1, columns}, {1, 1, gemm.depth}});
  if (tile.cluster > 1) s.bind(a_half, pair).bind(b_half, pair);
  s.pipeline(gemm.step, tile.stages);

  const Buffer data = s.buffer("data"), weights = s.buffer("weights");
  const int64_t slabs = ceil_div(shape.in_channels, gemm.depth), all_rows = element_count(weights->shape) / gemm.depth;
  const Expr tap = gemm.whole_step() / slabs, part = tile.parts > 1 ? Expr{gemm.part} : 0;
  s.replace(a0, call_of(load_pixels(gemm),
                        {share_of(gemm, "a", a_half), whole_view(data, strides_of(data->shape)),
                         gemm.mo * tile.rows + a_half * rows, tap / shape.taps_across, tap % shape.taps_across,
                         gemm.g * shape.in_channels + gemm.whole_step() % slabs * gemm.depth}));
  const Expr panel = (part * shape.op.groups + gemm.g) * ceil_div(gemm.product.columns(), tile.columns) + gemm.ko;
  s.replace(b0,
            call_of(load_rows(gemm, all_rows), {share_of(gemm, "b", b_half), whole_view(weights, {gemm.depth, 1}),
                                                (panel * gemm.steps + gemm.step) * tile.columns + b_half * columns}));

  const int swizzle = static_cast<int>(tile.step_bytes);
  const bool is_tf32 = data->dtype == DType::float32;
  const TensorMap pixels{
      "data",
      data->dtype,
      {data->shape.rbegin(), data->shape.rend()},
      {gemm.depth, rows},
      swizzle,
      {-shape.op.columns.pad_before, -shape.op.rows.pad_before},
      {upper_corner(shape.op.columns, shape.taps_across), upper_corner(shape.op.rows, shape.taps_down)},
      {1, shape.op.columns.stride, shape.op.rows.stride, 1},
      is_tf32};
  const TensorMap panels{"weights", weights->dtype, {gemm.depth, all_rows}, {gemm.depth, columns}, swizzle, {}, {},
                         {1, 1},    is_tf32};
  const Handover loads{
      .filler = Handover::Filler::own_thread,
      .slot = "loads.slot",
      .before_filling = fmt::format("loads.await_empty();\n{}ptx::mbarrier_arrive_expect_tx(ptx::sem_release, "
                                    "ptx::scope_cta, ptx::space_shared, loads.full(), {});",
                                    tile.cluster > 1 ? "if (rank == 0) " : "", tile.stage_bytes() * tile.cluster),
      .after_filling = "loads.advance();"};
  return {
      .handovers = {{"b", loads}},
      .start = fmt::format("@ring<{}> loads{{(uint64_t *)signals}};\nif (thread == 0) loads.start(1, {});\n",
                           tile.stages, readers),
      .helpers = {shared_address_helper, ring_helper},
      .launch = {.maps = {pixels, panels}, .cluster = tile.cluster, .resident = tile.resident, .is_persistent = true}};
}

void store_by_tma(Gemm& gemm, const Var& site, const Var& row, const Var& column, const Shape& box,
                  const std::array<Expr, 2>& corner, Teamwork& teamwork) {
  const Product& product = gemm.product;
  const Shape matrix{product.rows(), product.shape.op.groups * product.columns()};
  const int64_t size = size_of(product.out);
  if (gemm.tile.parts > 1 || matrix[1] * size % widest_move != 0 || matrix[0] < box[0] || matrix[1] < box[1] ||
      (product.shape.op.groups > 1 && product.columns() % gemm.tile.columns != 0))
    return;
  Schedule& s = gemm.s;
  s.scatter("out", site, {{row}, {column}}, {"result", shared_memory(box[1] * size)}).pipeline(site, 2);
  s.replace(Var{"result0"}, call_of(store_box(product.out, matrix, box),
                                    {whole_view(s.buffer("out"), {matrix[1], 1}),
                                     whole_view(s.buffer("result"), {box[1], 1}), gemm.mo * gemm.tile.rows + corner[0],
                                     gemm.g * product.columns() + gemm.ko * gemm.tile.columns + corner[1]}));
  teamwork.launch.maps.push_back({"out",
                                  product.out,
                                  {matrix[1], matrix[0]},
                                  {box[1], box[0]},
                                  s.buffer("result")->memory.swizzle,
                                  {},
                                  {},
                                  {1, 1}});
  teamwork.worker_start += "int stored = 0;\n";
  teamwork.worker_end += "if (is_elected) ptx::cp_async_bulk_wait_group(ptx::n32_t<0>{});\n";
  teamwork.handovers["result"] = {
      .filler = Handover::Filler::in_step,
      .slot = "stored",
      .before_filling = "if (is_elected) ptx::cp_async_bulk_wait_group_read(ptx::n32_t<1>{});\n__syncwarp();",
      .after_filling = "ptx::fence_proxy_async(ptx::space_shared);\n__syncwarp();",
      .after_reading = "if (is_elected) ptx::cp_async_bulk_commit_group();\nstored ^= 1;"};
}

}  // namespace convmill::cuda
