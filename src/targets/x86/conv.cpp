#include <algorithm>

#include "ir/walk.h"
#include "schedule/schedule.h"
#include "targets/x86/conv_plan.h"
#include "targets/x86/schedules.h"

namespace convmill::x86 {
namespace {

using namespace ir;

/// The types in which the inner loop reads its two factors.
struct Arithmetic {
  DType data, weights;
  LowerOptions form;

  int64_t bytes() const { return size_of(data); }
  /// The number of products that one lane adds in one step.
  int64_t depth() const { return 4 / bytes(); }
};

/// VNNI takes unsigned data and signed weights. Everything else is widened to int16, with the zero points removed.
Arithmetic arithmetic_for(const Isa& isa, const graph::Graph& graph, const graph::Node& conv) {
  const graph::Element &data = graph.type(conv.inputs[0]), &filter = graph.type(conv.inputs[1]);
  if (is_float(data.dtype)) return {DType::float32, DType::float32};
  const auto is_centred = [&](int32_t zero_point) { return zero_point == lowest(filter.dtype) + 128; };
  if (isa.is_avx512 && size_of(data.dtype) == 1 && has_constant_weights(graph, conv) &&
      std::ranges::all_of(filter.quantization.value().zero_points, is_centred))
    return {DType::uint8, DType::int8, {.data_origin = static_cast<int32_t>(lowest(data.dtype))}};
  return {DType::int16, DType::int16};
}

/// Makes the copy into `window` quick: no test for padding within a row, and as long a run as the layout allows.
void schedule_copy(Schedule& schedule, const Isa& isa, const ConvShape& shape) {
  const std::vector<Var> axes = numbered("window", 4);
  const Var &row = axes[1], &column = axes[2], &run = axes[3], lane{"window_lane"};
  const Buffer window = schedule.buffer("window");
  schedule.partition(column).partition(run);
  if (window->shape[3] == shape.in_channels && window->shape[3] == schedule.buffer("data")->shape[3])
    schedule.fuse(column, run, run);
  // C compilers do well with the integer copies as they are.
  if (is_float(window->dtype)) schedule.split(run, run, lane, isa.lanes).partition(run);
  schedule.guard(row);
  if (is_float(window->dtype)) schedule.vectorize(lane, isa.instructions);
}

}  // namespace

Lowered schedule_conv(const Isa& isa, const graph::Graph& graph, const graph::Layer& layer) {
  const ConvShape shape = ConvShape::of(graph, layer.head());
  const Arithmetic arithmetic = arithmetic_for(isa, graph, layer.head());
  const ConvPlan plan = plan_conv(isa, shape, arithmetic.bytes());
  const bool in_chunks = plan.chunk < shape.in_channels;
  const auto [n, y, x, k, ry, rx, c] = ConvLoops{};
  const Var g{"g"}, band{"band"}, po{"po"}, pi{"pi"}, ko{"ko"}, kv{"kv"}, lane{"lane"}, chunk{"chunk"}, j{"j"};
  const auto joined = [](std::initializer_list<std::vector<Var>> parts) {
    std::vector<Var> all;
    for (const std::vector<Var>& part : parts) all.insert(all.end(), part.begin(), part.end());
    return all;
  };
  Lowered lowered = lower(graph, layer, arithmetic.form);
  Schedule s{std::move(lowered.kernel)};

  // The reduction. Where a row of taps is contiguous it is one loop, so that three channels waste no lanes.
  const bool rows_are_runs = !in_chunks && shape.op.groups == 1 && shape.op.columns.dilation == 1;
  const int64_t steps =
      ceil_div(rows_are_runs ? shape.taps_across * shape.in_channels : plan.chunk, arithmetic.depth());
  if (rows_are_runs) s.fuse(rx, c, c);
  if (in_chunks) s.split(c, chunk, c, plan.chunk, Tail::refuse);
  if (arithmetic.depth() > 1) s.split(c, c, j, arithmetic.depth(), Tail::pad);
  const std::vector<Var> passes = in_chunks ? std::vector{g, chunk} : std::vector{g};
  const std::vector<Var> taps = rows_are_runs ? std::vector{ry, c} : std::vector{ry, rx, c};
  const std::vector<Var> vectors = arithmetic.depth() > 1 ? std::vector{kv, lane, j} : std::vector{kv, lane};

  // The weights, in the order in which the tiles read them.
  s.split(k, g, k, shape.out_channels).split(k, ko, kv, plan.vectors * isa.lanes).split(kv, kv, lane, isa.lanes);
  s.pack("kernel", joined({passes, {ko}, taps, vectors}), {"weights", arena_memory, arithmetic.weights});

  // The pixels of a band form one sequence, so that tiles run on from row to row; padding goes into a copy of the band.
  s.split(y, band, y, plan.rows)
      .partition(band)
      .fuse(y, x, po)
      .reorder(joined({{band}, passes, {po, ko, kv, lane}, taps}));
  if (shape.is_padded() || !is_float(arithmetic.data)) {
    s.stage("data", passes.back(), {"window", arena_memory, arithmetic.data});
    schedule_copy(s, isa, shape);
  }
  s.split(po, po, pi, plan.pixels);
  s.reorder(joined({plan.panel_by_panel ? std::vector{ko, po} : std::vector{po, ko}, taps, {pi}, vectors}));

  // While its tiles use one panel, they share the work of fetching the next.
  const int64_t tiles = ceil_div(plan.rows * shape.columns, plan.pixels);
  if (plan.panel_by_panel && tiles > 1) {
    const int64_t step_bytes = plan.vectors * isa.lanes * 4, stride = ceil_div(step_bytes, tiles);
    const int64_t across = rows_are_runs ? 1 : shape.taps_across, panel_steps = shape.taps_down * across * steps;
    const Expr step = (ry * across + (rows_are_runs ? Expr{0} : Expr{rx})) * steps + c;
    Ref panel{s.buffer("weights"), as_indices(joined({passes, {ko}}))};
    panel.indices.resize(panel.buffer->shape.size(), 0);
    s.hint(c, {&isa.prefetch(arithmetic.weights),
               {View{panel, {1}}, panel_steps * step_bytes + (po * panel_steps + step) * stride}});
  }
  if (steps % 2 == 0 && !plan.fills_registers) s.split(c, c, {"twice"}, 2).unroll({{"twice"}});

  s.partition(po).partition(ko).partition(kv).unroll({pi, kv});
  s.place("sum", in_chunks ? arena_memory : isa.memory);
  if (in_chunks) {
    const std::vector<Var> tile = numbered("tile", 4);
    s.stage("sum", {po, chunk}, {"tile", isa.memory})
        .unroll({tile[0], tile[1], tile[2]})
        .vectorize(tile[3], isa.instructions);
  }
  lowered.kernel = s.tensorize({lane, c}, isa.instructions).vectorize(lane, isa.instructions).kernel();
  return lowered;
}

}  // namespace convmill::x86
