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
int64_t run_of(const ConvShape& shape) {
  return (has_contiguous_taps(shape) ? shape.taps_across : 1) * shape.in_channels;
}

/// VNNI takes unsigned data and signed weights. Other integers are widened to int16, with the zero points removed, and
/// bfloat16 to float32 unless it comes in pairs.
Arithmetic arithmetic_for(const Isa& isa, const graph::Graph& graph, const graph::Node& conv) {
  const graph::Element& data = graph.type(conv.inputs[0]);
  const ConvShape shape = ConvShape::of(graph, conv);
  if (data.dtype == DType::bfloat16 && run_of(shape) % 2 == 0) return {DType::bfloat16, DType::bfloat16, 2};
  if (is_float(data.dtype)) return {DType::float32, DType::float32, 1};
  if (shape.in_channels == 1 && (shape.taps_across == 1 || !has_contiguous_taps(shape)))
    return {DType::int16, DType::int16, 1};
  if (isa.is_avx512 && suits_vnni(graph, conv))
    return {DType::uint8, DType::int8, 4, {.data_origin = static_cast<int32_t>(lowest(data.dtype))}};
  return {DType::int16, DType::int16, 2};
}

/// Whether data of the inner loop's own type has no zero point to lose, and no step that reaches past its end.
bool is_read_as_it_is(const Arithmetic& arithmetic, const ConvShape& shape) {
  return is_float(arithmetic.data) || (arithmetic.data == DType::uint8 && run_of(shape) % arithmetic.depth == 0);
}

/// Makes one group of as many as fill a vector, and returns their number. It takes no more steps, and fewer stores.
int64_t join_narrow_groups(ConvShape& shape, int64_t lanes) {
  int64_t joined = shape.in_channels > 1 ? std::max<int64_t>(lanes / shape.out_channels, 1) : 1;
  while (shape.op.groups % joined != 0 || (joined > 1 && joined == shape.op.groups)) --joined;
  shape.op.groups /= joined;
  shape.in_channels *= joined;
  shape.out_channels *= joined;
  return joined;
}

}  // namespace

bool suits_vnni(const graph::Graph& graph, const graph::Node& conv) {
  const ConvShape shape = ConvShape::of(graph, conv);
  // A window that is all padding adds nothing only once the zero point is removed.
  const auto can_miss = [](const graph::Slide& slide, int64_t taps) {
    return std::max(slide.pad_before, slide.pad_after) >= slide.span(taps);
  };
  return !can_miss(shape.op.rows, shape.taps_down) && !can_miss(shape.op.columns, shape.taps_across) &&
         size_of(graph.type(conv.inputs[0]).dtype) == 1 && has_constant_weights(graph, conv) &&
         fits_int8(graph.type(conv.inputs[1]));
}

Lowered schedule_conv(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const Isa& isa = machine.isa;
  ConvShape shape = ConvShape::of(graph, layer.head());
  Arithmetic arithmetic = arithmetic_for(isa, graph, layer.head());
  // Zeros between the groups would spread a float's infinities.
  if (!is_float(arithmetic.data)) arithmetic.form.joined_groups = join_narrow_groups(shape, isa.lanes);
  const int sharers = is_worth_sharing(shape.macs()) ? machine.threads : 1;
  const bool is_wide = sum_type_of(graph, layer.head()) == DType::int64;
  ConvPlan plan = plan_conv(isa, shape, arithmetic.data, sharers, machine.choice);
  arithmetic.form.only_products = is_wide;
  arithmetic.form.has_upper_halves = true;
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
  if (shape.is_padded() || arithmetic.data != s.buffer("data")->dtype || !is_read_as_it_is(arithmetic, shape))
    stage_window(s, isa, passes.back(), arithmetic.data);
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
