#include <algorithm>

#include "ir/walk.h"
#include "targets/cpu/schedules.h"

namespace convmill::cpu {

using namespace ir;

/// Several vectors go side by side. Their sums do not wait for each other, and they use whole lines of the cache.
Lowered schedule_reduction(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const Isa& isa = machine.isa;
  Lowered lowered = lower(graph, layer);
  const Shape& shape = graph.type(layer.output()).shape;
  const std::vector<Var> axes = numbered("i", shape.size());
  if (axes.empty()) throw ScheduleError{"reduction", "it has no channels"};
  const Var &channel = axes.back(), vector{"vector"}, lane{"lane"};
  const auto* pool = std::get_if<graph::Pool2d>(&layer.head().op);
  Schedule s{std::move(lowered.kernel)};
  std::vector<Var> order = loop_vars(s.kernel().body);
  const int64_t vectors = ceil_div(shape.back(), isa.widest),
                most_vectors = std::min<int64_t>(isa.registers / 2 * isa.lanes / isa.widest, 8);
  // A small core has no cache to gain by, and little room for code.
  const bool is_tiled = vectors > 1 && isa.registers > 8;
  if (is_tiled) {
    s.split(channel, channel, vector, ceil_div(vectors, ceil_div(vectors, most_vectors)) * isa.widest);
    order.push_back(vector);
  }
  order.push_back(lane);
  const Var& cut = is_tiled ? vector : channel;
  s.split(cut, cut, lane, isa.widest).reorder(order);
  share_outer_loop(s, machine, element_count(s.buffer("data")->shape));
  s.partition(channel);
  if (is_tiled) s.partition(vector).unroll({vector});
  if (is_tiled && pool != nullptr && touches(s.kernel().body, "data")) s.guard(Var{"r0"}).guard(Var{"r1"});
  s.block_sums(plain_sums);
  // There is no vector division of integers, so such an average is finished one channel at a time.
  if (pool != nullptr && pool->kind == graph::Pool2d::Kind::average && !is_float(s.buffer("data")->dtype))
    s.vectorize({lane, Var{"r0"}}, isa.instructions);
  else
    s.place("sum", isa.memory).vectorize(lane, isa.instructions);
  lowered.kernel = s.kernel();
  return lowered;
}

Lowered schedule_rows(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  Lowered lowered = lower(graph, layer);
  Schedule s{std::move(lowered.kernel)};
  const Var stored{"i1"}, lane{"lane"}, run{"run"};
  const bool is_softmax = graph::is_any<graph::Softmax>(layer.head().op);
  const Var reduced = is_softmax ? Var{"r0"} : loop_vars(s.kernel().body).back();
  share_outer_loop(s, machine, element_count(s.buffer("data")->shape));
  s.block_sums(plain_sums)
      .split(reduced, reduced, run, longest_run)
      .partition(reduced)
      .tensorize(run, machine.isa.instructions);
  if (is_softmax)
    s.split(stored, stored, lane, machine.isa.widest).partition(stored).vectorize(lane, machine.isa.instructions);
  lowered.kernel = s.kernel();
  return lowered;
}

/// Each lane has a softmax of its own.
Lowered schedule_columns(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const Isa& isa = machine.isa;
  Lowered lowered = lower(graph, layer);
  Schedule s{std::move(lowered.kernel)};
  const Var reduced{"r0"}, stored{"i1"}, column{"i2"}, lane{"lane"};
  s.split(column, column, lane, isa.widest).reorder({reduced, stored, lane});
  share_outer_loop(s, machine, element_count(s.buffer("data")->shape));
  s.partition(column).block_sums(plain_sums);
  for (const char* buffer : {"largest", "sum", "inverse"}) s.place(buffer, isa.memory);
  lowered.kernel = s.vectorize(lane, isa.instructions).kernel();
  return lowered;
}

}  // namespace convmill::cpu
