#include <algorithm>

#include "support/lists.h"
#include "targets/cpu/conv_plan.h"
#include "targets/cpu/schedules.h"

namespace convmill::cpu {

using namespace ir;

Lowered schedule_winograd(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const Isa& isa = machine.isa;
  const ConvShape shape = ConvShape::of(graph, layer.head());
  const DType operands = is_float(graph.type(layer.head().inputs[0]).dtype) ? DType::float32 : DType::int16;
  std::vector<int64_t> sides{2, 4};
  std::erase_if(sides, [&](int64_t side) { return !suits_winograd(graph, layer.head(), side); });
  const int sharers = is_worth_sharing(shape.macs()) ? machine.threads : 1;
  const Dot& dot = isa.dot_of(operands);
  const auto plan = plan_winograd(isa, shape, dot, dot_for(isa, graph, layer.head()), sharers, sides, machine.choice);
  if (!plan) throw ScheduleError{"winograd", "direct convolution is quicker"};

  const WinogradLoops w;
  const auto [po, pi, ko, kv, lane, c, step, j] = TileLoops{};
  Lowered lowered = lower_winograd(graph, layer, plan->form);
  Schedule s{std::move(lowered.kernel)};

  // The products, panel by panel: each weight is used by every tile of the block while it is in L1.
  const std::vector<Var> vectors = split_for_dot(s, isa, dot, plan->tile, w.k);
  s.pack("kernel", concatenated<Var>({{w.slice, w.point, ko, c}, vectors}), {"weights", arena_memory, operands});
  try {
    if (sharers > 1) s.bind(plan->form.slice < shape.out_channels ? w.slice : w.block, cpu_threads);
  } catch (const ScheduleError&) {
    // Direct convolution would round differently from one thread's Winograd.
    return schedule_winograd({isa, 1, machine.choice}, graph, layer);
  }
  s.partition(w.block).split(w.tile, po, pi, plan->tile.pixels).reorder(concatenated<Var>({{ko, po, c, pi}, vectors}));
  if (s.buffer("weights")->bytes() > isa.core.l2_bytes)
    prefetch_next_panel(s, isa, ceil_div(plan->form.block, plan->tile.pixels), {w.slice, w.point, ko}, {c});
  unroll_tiles(s, plan->tile, s.buffer("weights")->shape[3]);

  // The transforms, a vector of channels at a time.
  const int64_t lanes = isa.lanes_for(2 * (plan->form.side + 2));
  s.split(w.in_channel, w.in_channel, lane, lanes).split(w.out_channel, w.out_channel, lane, lanes);
  s.reorder({w.in_column, w.gather, w.in_row, w.out_column, w.out_row, w.scatter, lane})
      .partition(w.in_channel)
      .partition(w.out_channel);
  s.unroll({w.gather, w.scatter});
  for (const char* buffer : {"sum", "line", "row"}) s.place(buffer, isa.memory);
  tensorize_dot(s, isa, dot, c);
  lowered.kernel = s.vectorize(lane, isa.instructions).kernel();
  return lowered;
}

}  // namespace convmill::cpu
