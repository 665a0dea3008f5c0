#include <algorithm>

#include "ir/walk.h"
#include "targets/cpu/schedules.h"

namespace convmill::cpu {

using namespace ir;

namespace {

/// Whether the data says where a parameter is read.
bool is_table(const Kernel& kernel, const Buffer& parameter) {
  return std::ranges::any_of(accesses(kernel.body), [&](const Access& access) {
    return access.ref.buffer->name == parameter->name && std::ranges::any_of(access.ref.indices, has_load);
  });
}

/// For one loop over whole tensors. With a single index it is plain that its iterations are independent.
Kernel with_flat_parameters(Kernel kernel, const Var& element) {
  for (Buffer& parameter : kernel.parameters) {
    if (is_table(kernel, parameter)) continue;
    const int64_t count = element_count(parameter->shape);
    parameter = parameter->data ? make_constant(parameter->name, parameter->data->reshaped({count}))
                                : make_buffer(parameter->name, parameter->dtype, {count});
    kernel.body = map_refs(std::move(kernel.body), parameter->name,
                           [&](const Ref&) { return Ref{parameter, {count > 1 ? Expr{element} : 0}}; });
  }
  return kernel;
}

}  // namespace

/// Unless an input is repeated along some axes and not others, the whole tensor is one run.
Lowered schedule_elementwise(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const Isa& isa = machine.isa;
  Lowered lowered = lower(graph, layer);
  const Shape& shape = graph.type(layer.output()).shape;
  if (shape.empty()) throw ScheduleError{"elementwise", "it is a scalar"};
  const std::vector<Var> axes = numbered("i", shape.size());
  const Var &run = axes.back(), lane{"lane"};
  const auto is_whole = [&](const Buffer& buffer) {
    return buffer->shape == shape || element_count(buffer->shape) == 1 || is_table(lowered.kernel, buffer);
  };
  const bool is_one_run = std::ranges::all_of(lowered.kernel.parameters, is_whole);
  Schedule s{std::move(lowered.kernel)};
  for (size_t axis = axes.size() - 1; is_one_run && axis-- > 0;) s.fuse(axes[axis], run, run);
  if (is_one_run) s = Schedule{with_flat_parameters(s.kernel(), run)};
  share_outer_loop(s.split(run, run, lane, isa.widest), machine, element_count(shape));
  lowered.kernel = s.partition(run).vectorize(lane, isa.instructions).kernel();
  return lowered;
}

/// Each run is then all padding or all data, which C compilers do well with.
Lowered schedule_pad(const Machine&, const graph::Graph& graph, const graph::Layer& layer) {
  const auto& op = std::get<graph::Pad>(layer.head().op);
  Lowered lowered = lower(graph, layer);
  const std::vector<Var> axes = numbered("i", op.before.size());
  size_t last = axes.size();
  while (last > 0 && op.before[last - 1] == 0 && op.after[last - 1] == 0) --last;
  if (last == 0) throw ScheduleError{"pad", "it pads nothing"};
  Schedule s{std::move(lowered.kernel)};
  s.partition(axes[last - 1]);
  if (last > 1) s.guard(axes[last - 2]);
  lowered.kernel = s.kernel();
  return lowered;
}

}  // namespace convmill::cpu
