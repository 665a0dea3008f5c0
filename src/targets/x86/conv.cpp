#include <algorithm>

#include "ir/walk.h"
#include "support/lists.h"
#include "targets/target.h"
#include "targets/x86/conv_plan.h"
#include "targets/x86/schedules.h"

namespace convmill::x86 {
namespace {

using namespace ir;

/// The types in which the inner loop reads its two factors.
struct Arithmetic {
  DType data, weights;
  /// The number of products that one lane adds in one step.
  int64_t depth;
  LowerOptions form;
};

bool has_contiguous_taps(const ConvShape& shape) { return shape.op.groups == 1 && shape.op.columns.dilation == 1; }

/// VNNI takes unsigned data and signed weights. Other integers are widened to int16, with the zero points removed, and
/// bfloat16 to float32 unless it comes in pairs.
Arithmetic arithmetic_for(const Isa& isa, const graph::Graph& graph, const graph::Node& conv) {
  const graph::Element &data = graph.type(conv.inputs[0]), &filter = graph.type(conv.inputs[1]);
  const ConvShape shape = ConvShape::of(graph, conv);
  const int64_t run = has_contiguous_taps(shape) ? shape.taps_across * shape.in_channels : shape.in_channels;
  if (data.dtype == DType::bfloat16 && run % 2 == 0) return {DType::bfloat16, DType::bfloat16, 2};
  if (is_float(data.dtype)) return {DType::float32, DType::float32, 1};
  if (shape.in_channels == 1 && (shape.taps_across == 1 || !has_contiguous_taps(shape)))
    return {DType::int16, DType::int16, 1};
  // A window that is all padding adds nothing only once the zero point is removed.
  const auto can_miss = [](const graph::Slide& slide, int64_t taps) {
    return std::max(slide.pad_before, slide.pad_after) >= slide.span(taps);
  };
  if (isa.is_avx512 && !can_miss(shape.op.rows, shape.taps_down) && !can_miss(shape.op.columns, shape.taps_across) &&
      size_of(data.dtype) == 1 && has_constant_weights(graph, conv) && fits_int8(filter))
    return {DType::uint8, DType::int8, 4, {.data_origin = static_cast<int32_t>(lowest(data.dtype))}};
  return {DType::int16, DType::int16, 2};
}

/// Makes the copy into `window` quick: no test for padding within a row, and as long a run as the layout allows.
void schedule_copy(Schedule& schedule, const Isa& isa, const ConvShape& shape) {
  const std::vector<Var> axes = numbered("window", 4);
  const Var &row = axes[1], &column = axes[2], &run = axes[3], lane{"window_lane"};
  const Buffer window = schedule.buffer("window");
  schedule.partition(column).partition(run);
  if (window->shape[3] == shape.in_channels && window->shape[3] == schedule.buffer("data")->shape[3])
    schedule.fuse(column, run, run);
  // C compilers do well with the other copies as they are.
  if (window->dtype == DType::float32) schedule.split(run, run, lane, isa.lanes).partition(run);
  schedule.guard(row);
  if (window->dtype == DType::float32) schedule.vectorize(lane, isa.instructions);
}

}  // namespace

Lowered schedule_conv(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const Isa& isa = machine.isa;
  const ConvShape shape = ConvShape::of(graph, layer.head());
  Arithmetic arithmetic = arithmetic_for(isa, graph, layer.head());
  const int sharers = is_worth_sharing(shape.macs()) ? machine.threads : 1;
  const bool is_wide = sum_type_of(graph, layer.head()) == DType::int64;
  ConvPlan plan = plan_conv(isa, shape, arithmetic.data, sharers, machine.choice);
  arithmetic.form.only_products = is_wide;
  const bool by_lane = is_wide || machine.finishes_by_lane;
  if (by_lane) plan.chunk = shape.in_channels;
  const bool in_chunks = plan.chunk < shape.in_channels;
  const auto [n, y, x, k, ry, rx, c] = ConvLoops{};
  const auto [po, pi, ko, kv, lane, _, j] = TileLoops{};
  const Var slice{"slice"}, band{"band"}, chunk{"chunk"};
  Lowered lowered = lower(graph, layer, arithmetic.form);
  require_sum(lowered.kernel);
  Schedule s{std::move(lowered.kernel)};

  // The reduction. Where a row of taps is contiguous it is one loop, so that three channels waste no lanes.
  const bool rows_are_runs = !in_chunks && has_contiguous_taps(shape);
  if (rows_are_runs) s.fuse(rx, c, c);
  if (in_chunks) s.split(c, chunk, c, plan.chunk, Tail::refuse);
  if (arithmetic.depth > 1) s.split(c, c, j, arithmetic.depth, Tail::pad);
  const std::vector<Var> passes = in_chunks ? std::vector{slice, chunk} : std::vector{slice};
  const std::vector<Var> taps = rows_are_runs ? std::vector{ry, c} : std::vector{ry, rx, c};
  const std::vector<Var> vectors = arithmetic.depth > 1 ? std::vector{kv, lane, j} : std::vector{kv, lane};

  // The weights, in the order in which the tiles read them.
  s.split(k, slice, k, plan.slice).split(k, ko, kv, plan.tile.vectors * isa.lanes).split(kv, kv, lane, isa.lanes);
  s.pack("kernel", concatenated<Var>({passes, {ko}, taps, vectors}), {"weights", arena_memory, arithmetic.weights});
  const int64_t steps = s.buffer("weights")->shape[passes.size() + taps.size()];

  // The pixels of a band form one sequence, so that tiles run on from row to row. Padding goes into a copy of the band.
  s.split(y, band, y, plan.rows).fuse(y, x, po).reorder(concatenated<Var>({{band}, passes, {po, ko}, taps, vectors}));
  if (sharers > 1) s.bind(plan.panel_by_panel ? slice : band, cpu_threads);
  s.partition(band);
  if (!touches(s.kernel().body, "data")) throw ScheduleError{"tiles", "every tap falls on padding"};
  if (shape.is_padded() || !is_float(arithmetic.data) || arithmetic.data != s.buffer("data")->dtype) {
    s.stage("data", passes.back(), {"window", arena_memory, arithmetic.data});
    schedule_copy(s, isa, shape);
  }
  s.split(po, po, pi, plan.tile.pixels);
  s.reorder(concatenated<Var>({plan.panel_by_panel ? std::vector{ko, po} : std::vector{po, ko}, taps, {pi}, vectors}));
  const int64_t tiles = ceil_div(plan.rows * shape.columns, plan.tile.pixels);
  if (plan.panel_by_panel && tiles > 1) prefetch_next_panel(s, isa, tiles, concatenated<Var>({passes, {ko}}), taps);
  unroll_tiles(s.partition(slice), plan.tile, steps);

  if (by_lane) {
    vectorize_taps(s, isa, ry, arithmetic.depth > 1);
    lowered.kernel = s.kernel();
    return lowered;
  }
  s.place("sum", in_chunks ? arena_memory : isa.memory);
  if (in_chunks) {
    const std::vector<Var> tile = numbered("tile", 4);
    s.stage("sum", {po, chunk}, {"tile", isa.memory}).unroll({tile[0], tile[1], tile[2]});
    s.vectorize(tile[3], isa.instructions);
  }
  if (arithmetic.depth * size_of(arithmetic.data) == 4) s.tensorize({lane, c}, isa.instructions);
  lowered.kernel = s.vectorize(lane, isa.instructions).kernel();
  return lowered;
}

}  // namespace convmill::x86
