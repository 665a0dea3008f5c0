#include "targets/cortex_m/kernels/spread.h"
#include "targets/cortex_m/layer_schedule.h"

namespace convmill::cortex_m {

using namespace ir;

/// Each part of the result is all data or all padding, and has its own nest. A call does the last two loops of that.
Scheduled schedule_copy(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  LayerSchedule s{machine, graph, layer};
  std::vector<Var> loops = loop_vars(s.kernel().body);
  loops.resize(graph::is_any<graph::Concat>(layer.head().op) ? 3 : loops.size());
  for (const Var& loop : loops) s.partition(loop);
  for (size_t k = loops.size() - 1; k-- > 0;) s.distribute(loops[k]);
  s.coalesce(s.all).tensorize(loops[loops.size() - 2], [&](const SiteNest& nest) {
    return Spread::of(machine.isa, nest.target()->dtype, 0, nest, loops.back()).kernel();
  });
  return s.finish();
}

Scheduled schedule_elements(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  LayerSchedule s{machine, graph, layer};
  const std::vector<const For*> nest = perfect_nest(s.kernel().body[0]);
  if (nest.back()->body.size() != 1 || nest.back()->body[0].as<Store>() == nullptr)
    throw ScheduleError{"elements", "each takes several statements"};
  const std::vector<Var> loops = loop_vars(s.kernel().body);
  s.each_element({loops.begin() + 1, loops.end()});
  return s.finish();
}

}  // namespace convmill::cortex_m
