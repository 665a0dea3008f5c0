#include "ir/walk.h"
#include "targets/cpu/schedules.h"

namespace convmill::cpu {

using namespace ir;

Lowered schedule_reduction(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const Isa& isa = machine.isa;
  Lowered lowered = lower(graph, layer);
  const std::vector<Var> axes = numbered("i", graph.type(layer.output()).shape.size());
  if (axes.empty()) throw ScheduleError{"reduction", "it has no channels"};
  const Var &channel = axes.back(), lane{"lane"};
  Schedule s{std::move(lowered.kernel)};
  if (!touches(s.kernel().body, "data")) throw ScheduleError{"reduction", "every tap falls on padding"};
  std::vector<Var> order = loop_vars(s.kernel().body);
  order.push_back(lane);
  s.split(channel, channel, lane, isa.widest).reorder(order);
  share_outer_loop(s, machine, element_count(s.buffer("data")->shape));
  s.partition(channel).block_sums(plain_sums);
  // There is no vector division of integers, so such an average is finished one channel at a time.
  const auto* pool = std::get_if<graph::Pool2d>(&layer.head().op);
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
  s.block_sums(plain_sums)
      .split(reduced, reduced, run, longest_run)
      .partition(reduced)
      .tensorize(run, machine.isa.instructions);
  if (is_softmax)
    s.split(stored, stored, lane, machine.isa.widest).partition(stored).vectorize(lane, machine.isa.instructions);
  lowered.kernel = s.kernel();
  return lowered;
}

}  // namespace convmill::cpu
