#include "targets/cuda/tma.h"

#include <algorithm>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "targets/cuda/moves.h"

namespace convmill::cuda {

namespace {

using namespace ir;

/// Where a load goes: to the block that issues it, or to each in the mask `blocks`. Both blocks of a pair count their
/// bytes on the first block's barrier.
enum class Delivery : uint8_t { own, multicast, pair };

/// Gives a load the operands and the text that every load has. The late pass supplies `map` and `barrier`. `place` is
/// the PTX after the map, whose operands start at %4, and `inputs` are those.
Instruction as_load(Instruction load, Delivery delivery, std::string_view mode, std::string_view place,
                    std::string_view inputs) {
  const bool is_multicast = delivery == Delivery::multicast, is_pair = delivery == Delivery::pair;
  load.operands.insert(load.operands.end(), {number("blocks"), number("map"), number("barrier")});
  load.text += fmt::format(
      R"(asm volatile("cp.async.bulk.tensor.{}.mbarrier::complete_tx::bytes{} [%0], [%1, {}{};"
    ::"r"(@shared_address($tile)), "l"($map), "r"({}), "h"((uint16_t)$blocks),
    {} : "memory");)",
      mode,
      is_multicast ? ".multicast::cluster"
      : is_pair    ? ".cta_group::2"
                   : "",
      place, is_multicast ? ", %3" : "", is_pair ? "@in_block($barrier, 0)" : "@shared_address($barrier)", inputs);
  load.helpers = {shared_address_helper};
  if (is_pair) load.helpers.emplace_back(in_block_helper);
  return load;
}

Call load_call(Instruction load, std::vector<Argument> arguments, const Expr& blocks = 0) {
  arguments.insert(arguments.end(), {blocks, Expr{0}, Expr{0}});
  return call_of(std::move(load), std::move(arguments));
}

View whole_view(const Buffer& buffer, std::vector<int64_t> strides) {
  return {{buffer, std::vector<Expr>(buffer->shape.size(), 0)}, std::move(strides)};
}

/// In im2col mode the engine walks from output pixel to output pixel, across rows and images, and reads for each the
/// channels under one tap. Whatever lies outside the tensor is zero.
Instruction load_pixels(const Gemm& gemm, int64_t count, Delivery delivery) {
  const ConvShape& shape = gemm.product.shape;
  const graph::Slide &down = shape.op.rows, &across = shape.op.columns;
  const Buffer whole = gemm.s.buffer("data");
  const Operand tile = operand(Role::out, "tile", whole->dtype, {count, gemm.depth});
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

  return as_load(
      {.name = "tma.load_im2col",
       .operands = {tile, data, first, ry, rx, channel},
       .meaning = nest({{i, j}}, tile.buffer->shape, {Store{tile.at(i, j), element}}),
       .text =
           fmt::format("const int pixel = $first, x = pixel % {0} * {1} - {2}, y = pixel / {0} % {3} * {4} - {5};\n",
                       shape.columns, across.stride, across.pad_before, shape.rows, down.stride, down.pad_before)},
      delivery, "4d.shared::cluster.global.im2col", "{%4, %5, %6, %7}], [%2], {%8, %9}",
      fmt::format(
          R"~("r"($channel), "r"(x), "r"(y), "r"(pixel / {}), "h"((uint16_t)(($rx) * {})), "h"((uint16_t)(($ry) * {})))~",
          shape.rows * shape.columns, across.dilation, down.dilation));
}

/// What hangs over the matrix's edge is zero.
Instruction load_box(DType dtype, const Shape& matrix, const Shape& box, Delivery delivery) {
  const Operand tile = operand(Role::out, "tile", dtype, box), from = operand(Role::in, "from", dtype, matrix);
  const Operand row = number("row"), column = number("column");
  const Var i{"i"}, j{"j"};
  const Expr inside = both(less(row() + i, matrix[0]), less(column() + j, matrix[1]));
  return as_load(
      {.name = "tma.load",
       .operands = {tile, from, row, column},
       .meaning = nest({{i, j}}, box, {Store{tile.at(i, j), select(inside, from(row() + i, column() + j), 0)}})},
      delivery, "2d.shared::cluster.global", "{%4, %5}], [%2]", R"~("r"($column), "r"($row))~");
}

/// What hangs over the matrix's edge is dropped.
Instruction store_box(DType dtype, const Shape& matrix, const Shape& box) {
  const Operand out = operand(Role::out, "out", dtype, matrix), tile = operand(Role::in, "tile", dtype, box);
  const Operand row = number("row"), column = number("column");
  const Var i{"i"}, j{"j"};
  const If inside{both(less(row() + i, matrix[0]), less(column() + j, matrix[1])),
                  {Store{out.at(row() + i, column() + j), tile(i, j)}}};
  return {.name = "tma.store",
          .operands = {out, tile, row, column, number("map")},
          .meaning = nest({{i, j}}, box, {inside}),
          .text = R"(asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
    ::"l"($map), "r"($column), "r"($row), "r"(@shared_address($tile)) : "memory");)",
          .helpers = {shared_address_helper}};
}

/// The result and the residual, with a row for each pixel.
Shape matrix_of(const Product& product) { return {product.rows(), product.shape.op.groups * product.columns()}; }

/// Whether TMA can move that matrix in these boxes. A box may not reach into the next group.
bool has_boxes(const Gemm& gemm, const Shape& box) {
  const Product& product = gemm.product;
  const Shape matrix = matrix_of(product);
  return gemm.tile.split_k == 1 && matrix[1] * size_of(product.out) % widest_move == 0 && matrix[0] >= box[0] &&
         matrix[1] >= box[1] && (product.shape.op.groups == 1 || product.columns() % gemm.tile.all_columns() == 0);
}

TensorMap map_in_boxes(const Buffer& buffer, const Shape& matrix, const Shape& box) {
  return {.buffer = buffer->name,
          .dtype = buffer->dtype,
          .extents = {matrix[1], matrix[0]},
          .box = {box[1], box[0]},
          .swizzle = static_cast<int>(box[1] * size_of(buffer->dtype)),
          .steps = {1, 1}};
}

/// How the copy into a staged factor is shared. Its rows fall into `parts`, each of which some blocks keep; and each of
/// those blocks loads one of the `shares` of its part, for them all.
struct SharedCopy {
  SharedCopy(Gemm& gemm, const Staged& copy, int64_t parts, const char* keepers, int64_t shares, const char* loaders)
      : loop{copy.loops[0]},
        part{copy.buffer + "_part"},
        share{copy.buffer + "_share"},
        kept{gemm.s.buffer(copy.buffer)->shape[0] / parts},
        rows{kept / shares} {
    gemm.s.split(loop, part, loop, kept).split(loop, share, loop, rows);
    gemm.s.lay_out(copy.buffer, {{0, kept, parts}, {0, 1, kept}, {1, 1, gemm.depth}})
        .bind(part, keepers)
        .bind(share, loaders);
    tile = {{gemm.s.buffer(copy.buffer), {part, share * rows, 0}}, {gemm.depth, 1}};
    delivery = gemm.tile.is_pair ? Delivery::pair : shares > 1 ? Delivery::multicast : Delivery::own;
  }

  Expr first_row() const { return part * kept + share * rows; }

  Var loop, part, share;
  int64_t kept, rows;
  View tile;
  Delivery delivery;
};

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

KernelPlan load_by_tma(Gemm& gemm, Engine reader) {
  const ConvShape& shape = gemm.product.shape;
  const Tile& tile = gemm.tile;
  Schedule& s = gemm.s;
  const SharedCopy a{gemm, gemm.a, tile.blocks_down, cluster_rows, tile.blocks_across, cluster_columns};
  const SharedCopy b =
      tile.is_pair ? SharedCopy{gemm, gemm.b, 2, cluster_rows, 1, cluster_columns}
                   : SharedCopy{gemm, gemm.b, tile.blocks_across, cluster_columns, tile.blocks_down, cluster_rows};
  s.pipeline(gemm.step, tile.stages);

  // The ranks in the cluster's first row, and in its first column.
  const int64_t first_column = (1 << tile.blocks_down) - 1,
                first_row = ((1 << tile.blocks_down * tile.blocks_across) - 1) / first_column;
  const auto receivers = [](const SharedCopy& copy, int64_t ranks, int64_t step) {
    return copy.delivery == Delivery::multicast ? apply(Op::shift_left, {ranks, copy.part * step}) : 0;
  };
  const Buffer data = s.buffer("data"), weights = s.buffer("weights");
  const int64_t slabs = ceil_div(shape.in_channels, gemm.depth);
  const Expr tap = gemm.whole_step() / slabs, part = tile.split_k > 1 ? Expr{gemm.part} : 0;
  s.replace(a.loop,
            load_call(load_pixels(gemm, a.rows, a.delivery),
                      {a.tile, whole_view(data, strides_of(data->shape)), gemm.mo * tile.all_rows() + a.first_row(),
                       tap / shape.taps_across, tap % shape.taps_across,
                       gemm.g * shape.in_channels + gemm.whole_step() % slabs * gemm.depth},
                      receivers(a, first_row, 1)));
  const Shape panels{element_count(weights->shape) / gemm.depth, gemm.depth};
  const Expr panel = (part * shape.op.groups + gemm.g) * ceil_div(gemm.product.columns(), tile.all_columns()) + gemm.ko;
  s.replace(b.loop, load_call(load_box(weights->dtype, panels, {b.rows, gemm.depth}, b.delivery),
                              {b.tile, whole_view(weights, {gemm.depth, 1}),
                               (panel * gemm.steps + gemm.step) * tile.all_columns() + b.first_row(), Expr{0}},
                              receivers(b, first_column, tile.blocks_down)));

  std::vector<TensorMap> maps{{.buffer = "data",
                               .dtype = data->dtype,
                               .extents = {data->shape.rbegin(), data->shape.rend()},
                               .box = {gemm.depth, a.rows},
                               .swizzle = static_cast<int>(tile.step_bytes),
                               .lower_corner = {-shape.op.columns.pad_before, -shape.op.rows.pad_before},
                               .upper_corner = {upper_corner(shape.op.columns, shape.taps_across),
                                                upper_corner(shape.op.rows, shape.taps_down)},
                               .steps = {1, shape.op.columns.stride, shape.op.rows.stride, 1}},
                              map_in_boxes(weights, panels, {b.rows, gemm.depth})};
  for (TensorMap& map : maps) map.rounds_to_tf32 = data->dtype == DType::float32;
  const Ring::Span span = tile.is_pair                                ? Ring::Span::pair
                          : tile.blocks_down * tile.blocks_across > 1 ? Ring::Span::cluster
                                                                      : Ring::Span::block;
  return {.rings = {{gemm.b.buffer, {.writer = Engine::tma, .reader = reader, .span = span}}},
          .cluster_height = tile.blocks_down,
          .consumers = tile.consumers,
          .launch = {.maps = maps, .cluster = tile.cluster(), .resident = tile.resident, .is_persistent = true}};
}

void load_residual_by_tma(Gemm& gemm, const LastNest& last, KernelPlan& plan) {
  const Shape matrix = matrix_of(gemm.product), box{gemm.tile.rows, last.box()[1]};
  if (gemm.tile.residual_stages == 0 || !has_boxes(gemm, box)) return;
  Schedule& s = gemm.s;
  const Buffer residual = gemm.residual();
  const auto [staged, copy] = s.gather(residual->name, last.block_loop(), {last.boxes_across(), {gemm.em}, {gemm.ek}},
                                       {"residual", shared_memory(box[1] * size_of(residual->dtype))});
  s.pipeline(last.block_loop(), gemm.tile.residual_stages).unroll({copy[0]});
  const auto [row, column] = last.block_corner();
  s.replace(copy[1], load_call(load_box(residual->dtype, matrix, box, Delivery::own),
                               {View{{s.buffer(staged), {copy[0], 0, 0}}, {box[1], 1}},
                                whole_view(residual, {matrix[1], 1}), row, column + copy[0] * box[1]}));
  plan.launch.maps.push_back(map_in_boxes(residual, matrix, box));
  plan.rings[staged] = {.writer = Engine::tma, .reader = Engine::threads};
}

void store_by_tma(Gemm& gemm, const LastNest& last, KernelPlan& plan) {
  const Shape matrix = matrix_of(gemm.product), box = last.box();
  if (gemm.gpu.runs_epilogue || !has_boxes(gemm, box)) return;
  Schedule& s = gemm.s;
  const Buffer out = s.buffer("out");
  const Staged result = s.scatter("out", last.box_loop(), {{gemm.em}, {gemm.ek}},
                                  {"result", shared_memory(box[1] * size_of(out->dtype))});
  s.pipeline(last.box_loop(), 2);
  const auto [row, column] = last.box_corner();
  s.replace(result.loops[0], call_of(store_box(out->dtype, matrix, box),
                                     {whole_view(out, {matrix[1], 1}), whole_view(s.buffer(result.buffer), {box[1], 1}),
                                      row, column, Expr{0}}));
  plan.launch.maps.push_back(map_in_boxes(out, matrix, box));
  plan.rings[result.buffer] = {.writer = Engine::threads, .reader = Engine::tma};
}

}  // namespace convmill::cuda
