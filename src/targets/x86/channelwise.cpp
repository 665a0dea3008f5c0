#include <algorithm>

#include "ir/walk.h"
#include "lower/conv.h"
#include "schedule/schedule.h"
#include "targets/x86/schedules.h"

namespace convmill::x86 {

using namespace ir;

/// Reads the input where it lies, and skips the taps on padding. A tile is up to 7 pixels of one row by one vector:
/// neighbouring pixels share their loads, and a row of weights still fits in registers beside the sums.
Lowered schedule_depthwise(const Isa& isa, const graph::Graph& graph, const graph::Layer& layer) {
  constexpr int64_t most_pixels = 7, most_unrolled_taps = 7;
  const ConvShape shape = ConvShape::of(graph, layer.head());
  const auto [n, y, x, k, ry, rx, c] = ConvLoops{};
  const Var xi{"xi"}, lane{"lane"};
  const bool unrolls_taps = shape.taps_across <= most_unrolled_taps;
  Lowered lowered = lower(graph, layer);
  Schedule s{std::move(lowered.kernel)};
  const DType weights = is_float(s.buffer("data")->dtype) ? DType::float32 : DType::int16;
  s.split(k, k, lane, isa.lanes).pack("kernel", {k, ry, rx, lane}, {"weights", arena_memory, weights});
  s.split(x, x, xi, ceil_div(shape.columns, ceil_div(shape.columns, most_pixels)));
  s.reorder({x, k, c, ry, unrolls_taps ? xi : rx, unrolls_taps ? rx : xi, lane}).partition(x).partition(k).guard(ry);
  s.unroll(unrolls_taps ? std::vector{xi, rx} : std::vector{xi});
  lowered.kernel = s.place("sum", isa.memory).vectorize(lane, isa.instructions).kernel();
  return lowered;
}

Lowered schedule_reduction(const Isa& isa, const graph::Graph& graph, const graph::Layer& layer) {
  Lowered lowered = lower(graph, layer);
  const std::vector<Var> axes = numbered("i", graph.type(layer.output()).shape.size());
  if (axes.empty()) throw ScheduleError{"reduction", "it has no channels"};
  const Var &channel = axes.back(), lane{"lane"};
  Schedule s{std::move(lowered.kernel)};
  std::vector<Var> order = loop_vars(s.kernel().body);
  order.push_back(lane);
  s.split(channel, channel, lane, isa.lanes).reorder(order).partition(channel);
  // There is no vector division of integers, so such an average is finished one channel at a time.
  const auto* pool = std::get_if<graph::Pool2d>(&layer.head().op);
  if (pool != nullptr && pool->kind == graph::Pool2d::Kind::average && !is_float(s.buffer("data")->dtype))
    s.vectorize({lane, Var{"r0"}}, isa.instructions);
  else
    s.place("sum", isa.memory).vectorize(lane, isa.instructions);
  lowered.kernel = s.kernel();
  return lowered;
}

/// Unless an input is repeated along some axes and not others, the whole tensor is one run.
Lowered schedule_elementwise(const Isa& isa, const graph::Graph& graph, const graph::Layer& layer) {
  Lowered lowered = lower(graph, layer);
  const Shape& shape = graph.type(layer.output()).shape;
  if (shape.empty()) throw ScheduleError{"elementwise", "it is a scalar"};
  const std::vector<Var> axes = numbered("i", shape.size());
  const Var &run = axes.back(), lane{"lane"};
  Schedule s{std::move(lowered.kernel)};
  const auto is_whole = [&](const Buffer& buffer) {
    return buffer->shape == shape || element_count(buffer->shape) == 1;
  };
  if (std::ranges::all_of(s.kernel().parameters, is_whole))
    for (size_t axis = axes.size() - 1; axis-- > 0;) s.fuse(axes[axis], run, run);
  lowered.kernel = s.split(run, run, lane, isa.lanes).partition(run).vectorize(lane, isa.instructions).kernel();
  return lowered;
}

}  // namespace convmill::x86
