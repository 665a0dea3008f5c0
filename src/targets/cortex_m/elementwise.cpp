#include "targets/cortex_m/kernels/helium_sigmoid.h"
#include "targets/cortex_m/kernels/spread.h"
#include "targets/cortex_m/layer_schedule.h"
#include "targets/cpu/small_cores.h"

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

Scheduled schedule_sigmoid(const graph::Graph& graph, const graph::Layer& layer) {
  const int64_t count = element_count(graph.type(layer.output()).shape);
  if (count < 8) throw ScheduleError{"sigmoid", "its values do not fill a vector"};
  Scheduled result{lower(graph, layer)};
  const MicroKernel kernel = helium_sigmoid(std::get<graph::Sigmoid>(layer.head().op), count);
  result.kernel = Schedule{std::move(result.kernel)}.tensorize(Var{"i0"}, kernel).kernel();
  return result;
}

Scheduled schedule_softmax(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  LayerSchedule s{machine, graph, layer};
  cpu::vectorize_integer_softmax(s, helium());
  return s.finish();
}

}  // namespace convmill::cortex_m
