#include <utility>

#include "lower/nibbles.h"
#include "targets/cortex_m/conv_plan.h"
#include "targets/cortex_m/kernels/dsp_depthwise.h"
#include "targets/cortex_m/kernels/helium_depthwise.h"
#include "targets/cortex_m/kernels/helium_interleave.h"
#include "targets/cortex_m/kernels/planes.h"
#include "targets/cortex_m/kernels/scale.h"
#include "targets/cortex_m/kernels/thumb_depthwise.h"
#include "targets/cortex_m/layer_schedule.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

/// A layer as its schedule sees it. The micro-kernels work along rows, so an image of one column, as in a streaming
/// audio model, is turned to make one row.
struct Oriented {
  ConvShape shape;
  ConvLoops loops;
  /// The axes of the data that count as its rows and its columns.
  size_t down = 1, across = 2;

  static Oriented of(const ConvShape& shape, bool may_turn = true) {
    Oriented view{.shape = shape};
    if (!may_turn || shape.in_columns != 1 || shape.op.columns.pads()) return view;
    view.shape = shape.transposed();
    std::swap(view.loops.y, view.loops.x);
    std::swap(view.loops.ry, view.loops.rx);
    std::swap(view.down, view.across);
    return view;
  }

  /// A lone window is as quick to gather down as across, and a long one would leave no room in a loop for 3 results.
  static Oriented for_patches(const Machine& machine, const ConvShape& shape) {
    const HeliumDepthwise widest{.dtype = DType::int16, .taps_down = 1, .taps_across = shape.taps_down};
    return of(shape, shape.rows > 1 && widest.most_columns(machine.loop_bytes()) >= 3);
  }

  /// A Staging's multiples, with this one along one axis.
  static Shape multiples(size_t axis, int64_t multiple) {
    Shape all(4, 1);
    all[axis] = multiple;
    return all;
  }
};

/// So many rows, columns and channels of a depthwise layer at a time.
struct PlanesPiece {
  int64_t rows, columns, channels;

  /// Rows that two bands share are staged twice, so bands come before blocks of channels.
  static PlanesPiece of(const Machine& machine, const ConvShape& shape, int64_t staged_bytes, int64_t result_bytes) {
    const Axis down{shape.op.rows, shape.rows, shape.taps_down},
        across{shape.op.columns, shape.columns, shape.taps_across};
    PlanesPiece piece{1, across.length(), std::min<int64_t>(shape.op.groups, 4)};
    const auto grow = [&](int64_t& size, int64_t extent, int64_t unit) {
      size = largest_piece(extent, unit, machine.scratch_bytes(), [&](int64_t tried) {
        size = tried;
        return piece.channels * (staged_bytes * down.inputs(piece.rows) * round_up(across.inputs(piece.columns), 2) +
                                 result_bytes * piece.rows * piece.columns * shape.out_channels);
      });
    };
    grow(piece.columns, across.length(), 4 * PlaneFilter::tile);
    if (down.phases() == 1 && down.step() <= down.taps) grow(piece.rows, shape.rows, 1);
    grow(piece.channels, shape.op.groups, std::min<int64_t>(shape.op.groups, 4));
    return piece;
  }
};

}  // namespace

double depthwise_cycles(const Machine& machine, const ConvShape& given) {
  const ConvShape shape =
      (machine.isa == Isa::helium ? Oriented::for_patches(machine, given) : Oriented::of(given)).shape;
  const int64_t sums = shape.macs() / shape.depth(), channels = shape.op.groups;
  if (machine.isa == Isa::helium)
    return static_cast<double>(sums * (shape.rows > 1 && shape.op.rows.stride == 1 ? 2 : 4) +
                               sums * (3 * ceil_div(shape.taps_down, 4) * ceil_div(shape.taps_across, 4)) +
                               shape.rows * (channels + 250));
  const bool is_dsp = machine.isa == Isa::dsp;
  const PlanesPiece piece = PlanesPiece::of(machine, shape, is_dsp ? 2 : 1, is_dsp ? 0 : 4);
  const int64_t bands = shape.batch * ceil_div(shape.rows, piece.rows);
  const int64_t staged_rows = bands * Axis{shape.op.rows, shape.rows, shape.taps_down}.inputs(piece.rows);
  return static_cast<double>(sums * (is_dsp ? shape.depth() + 5 : 3 * shape.depth() + 35) + bands * channels * 15 +
                             staged_rows *
                                 (channels * (shape.in_columns + 2) * 2 + 40 * ceil_div(channels, piece.channels)));
}

///     for n, band, phase, piece, block:
///       for each row: planes[row, channel, column] = data, padding included     # planes
///       for k, y, x: sum = planes . weights                                    # depthwise
Scheduled schedule_planes(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const Oriented view = Oriented::of(ConvShape::of(graph, layer.head()));
  const ConvShape& shape = view.shape;
  const Axis down{shape.op.rows, shape.rows, shape.taps_down},
      across{shape.op.columns, shape.columns, shape.taps_across};
  const Isa isa = std::min(machine.isa, Isa::dsp);
  const DType data = graph.type(layer.head().inputs[0]).dtype;
  const DType staged = isa == Isa::thumb && size_of(data) == 1 ? DType::uint8 : DType::int16;
  const int32_t origin = staged == DType::uint8 && data == DType::int8 ? -128 : 0;
  const SumScaling sums = integer_sums(graph, layer, origin);
  const auto finish = isa == Isa::dsp ? DspFinish::of(sums, [](int64_t) { return false; }) : std::nullopt;
  const PlanesPiece size =
      PlanesPiece::of(machine, shape, size_of(staged), kept_bytes(graph, layer) + (finish ? 0 : 4));

  ConvSchedule s{machine, graph, layer, sums, finish ? std::optional{finish->second} : std::nullopt};
  const ConvLoops& loops = view.loops;
  const Var &y = loops.y, &x = loops.x, &k = loops.k, band{"band"}, phase{"phase"}, piece{"piece"}, block{"block"};
  s.split(y, band, y, size.rows).deal(x, phase, x, across.phases()).split(x, piece, x, size.columns);
  s.split(k, block, k, size.channels * shape.out_channels)
      .reorder({band, phase, piece, block, y, x, k, loops.c, loops.ry, loops.rx});
  s.separate_steps({y, x, k}, loops.c, loops.ry);
  s.reorder({k, y, x}).partition(block);

  s.peel(band, std::max<int64_t>(shape.rows / size.rows, 1));
  const Staged planes = s.stage(
      "data", block,
      {.name = "planes", .dtype = staged, .sparse_axes = {1, 2}, .multiples = Oriented::multiples(view.across, 2)});
  const Var &row = planes.loops[view.down], &column = planes.loops[view.across], &channel = planes.loops[3];
  s.reorder({row, channel, column})
      .lay_out(planes.buffer, {{0, 1, 0}, {view.down, 1, 0}, {3, 1, size.channels}, {view.across, 1, 0}});
  s.guard(row).specialize(phase).specialize(piece);
  s.tensorize(channel, [&](const SiteNest& nest) {
    const Conversion conversion{data, staged, as_integer(nest.padding()).value(), origin};
    return Planes{isa, conversion, nest.strip(column), nest.extent(channel), nest.stride(nest.source(), column)}
        .kernel();
  });

  s.encode(k, [&](const SiteNest& nest) -> Encoding {
    const int64_t line = nest.source()->shape.back();
    const PlaneFilter filter{.dtype = staged,
                             .rows = nest.extent(y),
                             .columns = nest.extent(x),
                             .taps_down = down.taps,
                             .taps_across = across.taps,
                             .stride_down = down.step(),
                             .stride_across = across.step(),
                             .channels = nest.extent(k) / shape.out_channels,
                             .multiplier = shape.out_channels,
                             .row_pitch = size.channels * line,
                             .line = line,
                             .out_row_pitch = nest.stride(nest.target(), y),
                             .out_pitch = nest.stride(nest.target(), x),
                             .loop_bytes = machine.loop_bytes()};
    if (isa == Isa::thumb)
      return {ThumbDepthwise{filter}.kernel(), [&](const SiteNest& at) { return at.flat_weights(k); }};
    const DspDepthwise kernel{filter, finish ? finish->first : DspFinish{}};
    return {kernel.kernel(),
            [&, kernel](const SiteNest& at) { return kernel.table(at.weights(k), at.constant("scaling")); }};
  });
  s.schedule_later_steps();
  if (fit_nibbles(sums.weights)) s.preload_tables(encoded_prefix, block, sums.weights);
  return s.finish();
}

///     for n, band, piece:
///       for each patch down: patches[column, channel, row] = data, padding included     # helium.interleave
///       for y, x, k: sum = patches . weights                                             # helium.depthwise
Scheduled schedule_patches(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const Oriented view = Oriented::for_patches(machine, ConvShape::of(graph, layer.head()));
  const ConvShape& shape = view.shape;
  const graph::Slide& across = shape.op.columns;
  const SumScaling sums = integer_sums(graph, layer);
  const DType data = graph.type(layer.head().inputs[0]).dtype;
  const int64_t channels = shape.op.groups, filters = channels * shape.out_channels;
  HeliumDepthwise filter{
      .dtype = data == DType::int8 && Interval::of(data).contains(sums.weights) ? data : DType::int16,
      .taps_down = shape.taps_down,
      .taps_across = shape.taps_across,
      .stride = across.stride,
      .dilation = across.dilation,
      .channels = channels,
      .multiplier = shape.out_channels};
  const Axis down{shape.op.rows, shape.rows, shape.taps_down};
  const int64_t height = filter.rows =
      filter.has_spare_row() && down.step() * down.phases() == 1 && machine.aim == Optimize::speed
          ? std::min<int64_t>(shape.rows, 2)
          : 1;
  const int64_t most_columns = filter.most_columns(machine.loop_bytes()), rows = filter.patch_rows();
  if (most_columns < 3) throw ScheduleError{"patches", "its window is too large"};
  const auto inputs = [&](int64_t columns) { return (columns - 1) * across.stride + across.span(shape.taps_across); };
  const int64_t width =
      largest_piece(shape.columns, 3, machine.scratch_bytes() * (height + 1) / 2, [&](int64_t columns) {
        return columns > most_columns ? INT64_MAX
                                      : 4 * filter.patches_down() * inputs(columns) * channels +
                                            height * columns * filters * (4 + kept_bytes(graph, layer));
      });
  filter.in_columns = inputs(width);

  ConvSchedule s{machine, graph, layer, sums, std::nullopt};
  const ConvLoops& loops = view.loops;
  const Var &x = loops.x, &y = loops.y, &k = loops.k, band{"band"}, piece{"piece"}, patch{"patch"}, row{"patch_row"},
            part{"part"};
  s.split(y, band, y, height).split(x, piece, x, width).reorder({band, piece, y, x});
  const Staged patches = s.stage("data", piece,
                                 {.name = "patches",
                                  .dtype = filter.dtype,
                                  .sparse_axes = {view.down},
                                  .multiples = Oriented::multiples(view.down, rows)});
  const Var& column = patches.loops[view.across];
  s.split(patches.loops[view.down], patch, row, rows).reorder({patch, column, patches.loops[3], row});
  const int64_t patch_size = filter.in_columns * channels * rows;
  s.lay_out(patches.buffer, filter.patches_down() * patch_size, [&](const std::vector<Expr>& at) {
    return at[view.down] / rows * (patch_size - rows) + at[view.down] + (at[view.across] * channels + at[3]) * rows;
  });
  Walk walk = filter.walk();
  walk.loops.insert(walk.loops.begin(), part);
  walk.extents.insert(walk.extents.begin(), 1);
  walk.shared_by = y;
  s.linearize(ConvLoops{}.ry, walk, "weights");
  s.separate_steps({y, x, k}, part, walk.loops[1]);
  s.specialize(band).specialize(piece).specialize(patch);

  s.tensorize(column, [&](const SiteNest& nest) {
    const Conversion conversion{data, filter.dtype, as_integer(nest.padding()).value()};
    return HeliumInterleave{conversion, nest.strip(row), nest.strip(column), channels, nest.stride(nest.source(), row)}
        .kernel();
  });
  s.encode(y, [&](const SiteNest& nest) -> Encoding {
    filter.rows = nest.extent(y);
    filter.out_row_pitch = nest.stride(nest.target(), y);
    filter.columns = nest.extent(x);
    filter.out_pitch = nest.stride(nest.target(), x);
    return {filter.kernel(), [&](const SiteNest& at) { return at.flat_weights(k); }};
  });
  s.schedule_later_steps();
  const int64_t table_bytes = filters * (16 * filter.patches_down() * filter.patches_across() + 12);
  const int64_t reads = shape.batch * ceil_div(shape.rows, height) * ceil_div(shape.columns, width);
  if (fit_nibbles(sums.weights) || machine.should_preload(table_bytes, reads))
    s.preload_tables(encoded_prefix, s.all, sums.weights);
  return s.finish();
}

}  // namespace convmill::cortex_m
