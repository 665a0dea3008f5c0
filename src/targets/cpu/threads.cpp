#include "ir/walk.h"
#include "targets/cpu/schedules.h"

namespace convmill::cpu {

using namespace ir;

void share_outer_loop(Schedule& schedule, const Machine& machine, int64_t work) {
  if (machine.threads == 1 || !is_worth_sharing(work)) return;
  for (const Block* body = &schedule.kernel().body; !body->empty();) {
    const Stmt& last = body->back();  // a filter that comes at run time is packed before it
    const For* loop = last.as<For>();
    if (loop != nullptr && as_integer(loop->extent).value_or(0) >= machine.threads) {
      schedule.bind(Var{loop->var}, cpu_threads);
      return;
    }
    if (loop == nullptr && (last.as<Alloc>() == nullptr || last.as<Alloc>()->buffer->name == "sum")) return;
    body = blocks_of(last).front();
  }
}

Lowered schedule_shared(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  Lowered lowered = lower(graph, layer);
  Schedule s{std::move(lowered.kernel)};
  share_outer_loop(s, machine, element_count(graph.type(layer.output()).shape));
  lowered.kernel = s.kernel();
  return lowered;
}

}  // namespace convmill::cpu
