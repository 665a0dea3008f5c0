#include <algorithm>
#include <array>

#include "ir/walk.h"
#include "support/lists.h"
#include "targets/target.h"
#include "targets/x86/conv_plan.h"
#include "targets/x86/runs.h"
#include "targets/x86/schedules.h"
#include "targets/x86/transpose.h"

namespace convmill::x86 {

using namespace ir;

namespace {

/// Binds the outermost loop that has an iteration for every thread.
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

/// Reads the input where it lies, and skips the taps on padding. A tile is up to 7 pixels of one row by one vector:
/// neighbouring pixels share their loads, and a row of weights still fits in registers beside the sums.
Lowered schedule_depthwise(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const Isa& isa = machine.isa;
  const int64_t most_pixels = std::array{7, 4, 10}.at(machine.choice.rank % 3);
  const ConvShape shape = ConvShape::of(graph, layer.head());
  const auto [n, y, x, k, ry, rx, c] = ConvLoops{};
  const Var xi{"xi"}, lane{"lane"};
  const bool unrolls_taps = shape.taps_across <= most_unrolled_taps;
  const bool is_wide = sum_type_of(graph, layer.head()) == DType::int64;
  Lowered lowered = lower(graph, layer, {.only_products = is_wide, .has_upper_halves = true});
  require_sum(lowered.kernel);
  Schedule s{std::move(lowered.kernel)};
  const DType weights = is_float(s.buffer("data")->dtype) ? DType::float32 : DType::int16;
  s.split(k, k, lane, isa.lanes).pack("kernel", {k, c, ry, rx, lane}, {"weights", arena_memory, weights});
  s.split(x, x, xi, ceil_div(shape.columns, ceil_div(shape.columns, most_pixels)));
  s.reorder({x, k, c, ry, unrolls_taps ? xi : rx, unrolls_taps ? rx : xi, lane});
  share_outer_loop(s, machine, shape.macs());
  s.partition(x).partition(k).guard(ry);
  s.unroll(unrolls_taps ? std::vector{xi, rx} : std::vector{xi});
  if (is_wide || machine.finishes_by_lane)
    vectorize_taps(s, isa, c, false);
  else
    s.place("sum", isa.memory).vectorize(lane, isa.instructions);
  lowered.kernel = s.kernel();
  return lowered;
}

Lowered schedule_reduction(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const Isa& isa = machine.isa;
  Lowered lowered = lower(graph, layer);
  const std::vector<Var> axes = numbered("i", graph.type(layer.output()).shape.size());
  if (axes.empty()) throw ScheduleError{"reduction", "it has no channels"};
  const Var &channel = axes.back(), lane{"lane"};
  Schedule s{std::move(lowered.kernel)};
  std::vector<Var> order = loop_vars(s.kernel().body);
  order.push_back(lane);
  s.split(channel, channel, lane, isa.lanes).reorder(order);
  share_outer_loop(s, machine, element_count(s.buffer("data")->shape));
  s.partition(channel);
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
  s.split(reduced, reduced, run, longest_run).partition(reduced).tensorize(run, machine.isa.instructions);
  if (is_softmax)
    s.split(stored, stored, lane, machine.isa.lanes).partition(stored).vectorize(lane, machine.isa.instructions);
  lowered.kernel = s.kernel();
  return lowered;
}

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
  share_outer_loop(s.split(run, run, lane, isa.lanes), machine, element_count(shape));
  lowered.kernel = s.partition(run).vectorize(lane, isa.instructions).kernel();
  return lowered;
}

/// Swaps the two axes that are innermost before and after in blocks of 8 by 8, which covers NCHW to NHWC and back.
Lowered schedule_transpose(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const std::vector<int>& from = std::get<graph::Transpose>(layer.head().op).axes;
  Lowered lowered = lower(graph, layer);
  Schedule s{std::move(lowered.kernel)};
  // Neighbouring axes that stay neighbours are one axis.
  std::vector<Var> axes = numbered("i", from.size());
  const Var read_along = axes.at(std::ranges::max_element(from) - from.begin());
  std::map<std::string, int64_t> extents;
  for (size_t axis = 0; axis < axes.size(); ++axis) extents[axes[axis].name] = graph.type(layer.output()).shape[axis];
  for (size_t axis = from.size(); axis-- > 1;) {
    if (from[axis] != from[axis - 1] + 1) continue;
    s.fuse(axes[axis - 1], axes[axis], axes[axis]);
    extents[axes[axis].name] *= extents[axes[axis - 1].name];
    axes.erase(axes.begin() + static_cast<ptrdiff_t>(axis) - 1);
  }
  const Var written_along = axes.back(), row{"row"}, column{"column"}, stretch{"stretch"};
  if (read_along == written_along) throw ScheduleError{"transpose", "plain loops are as quick"};
  if (extents[written_along.name] <= (is_float(s.buffer("data")->dtype) ? 3 : 4)) {
    // C compilers interleave a few planes by shuffles, once the loop over them is written out.
    lowered.kernel = s.unroll({written_along}).kernel();
    return lowered;
  }
  // The longer axis, the pixels, goes innermost, a stretch at a time: few streams are then far apart at once.
  constexpr int64_t blocks_in_stretch = 32;
  const bool writes_far = extents[written_along.name] > extents[read_along.name];
  const Var &longer = writes_far ? written_along : read_along, &shorter = writes_far ? read_along : written_along;
  std::erase_if(axes, [&](const Var& axis) { return axis == longer || axis == shorter; });
  s.split(read_along, read_along, row, transpose_side).split(written_along, written_along, column, transpose_side);
  s.split(longer, stretch, longer, blocks_in_stretch)
      .reorder(concatenated<Var>({axes, {stretch, shorter, longer, row, column}}));
  share_outer_loop(s, machine, element_count(graph.type(layer.output()).shape));
  lowered.kernel = s.partition(stretch)
                       .partition(read_along)
                       .partition(written_along)
                       .tensorize(row, machine.isa.instructions)
                       .kernel();
  return lowered;
}

}  // namespace convmill::x86
