#include <algorithm>

#include "support/lists.h"
#include "targets/cpu/conv_plan.h"
#include "targets/cpu/schedules.h"

namespace convmill::cpu {

using namespace ir;

namespace {

/// The nest that computes outputs again beside an outlier. It seldom runs, so it is vectorised but not unrolled.
void schedule_repair(Schedule& s, const Isa& isa, const WinogradForm& form) {
  const WinogradLoops w;
  const Var panel{"direct_panel"};
  s.split(w.direct_k, panel, w.direct_k, form.panel).split(w.direct_k, w.direct_k, w.lane, isa.widest);
  s.reorder({w.direct_c, w.patch_row, w.patch_column, w.lane}).partition(panel).partition(w.direct_k);
  s.place("taps", isa.memory).tensorize(w.summed_lane, isa.instructions);
}

}  // namespace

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
  const auto [po, pi, ko, kv, lane, c, p, step, j] = TileLoops{};
  WinogradForm form = plan->form;
  form.lanes = isa.lanes_for(2 * (form.side + 2));
  form.panel = plan->tile.vectors * isa.lanes;
  Lowered lowered = lower_winograd(graph, layer, form);
  Schedule s{std::move(lowered.kernel)};

  // The products, panel by panel: each weight is used by every tile of the block while it is in L1.
  const std::vector<Var> vectors = split_for_dot(s, isa, dot, plan->tile, w.k);
  if (!is_float(operands))
    s.pack("kernel", concatenated<Var>({{w.slice, w.point, ko, c}, vectors}), {"weights", arena_memory, operands});
  try {
    if (sharers > 1) s.bind(form.slice < shape.out_channels ? w.slice : w.block, cpu_threads);
  } catch (const ScheduleError&) {
    // Direct convolution would round differently from one thread's Winograd.
    return schedule_winograd({isa, 1, machine.choice}, graph, layer);
  }
  s.partition(w.block).split(w.tile, po, pi, plan->tile.pixels).reorder(concatenated<Var>({{ko, po, c, pi}, vectors}));
  if (s.buffer("weights")->bytes() > isa.core.l2_bytes)
    prefetch_next_panel(s, isa, ceil_div(form.block, plan->tile.pixels), {w.slice, w.point, ko}, {c});
  // The transform of the products magnifies their errors, so these sums are shorter than a direct convolution's.
  unroll_tiles(s.block_sums({.longest = 512, .block = 256}), plan->tile, s.buffer("weights")->shape[3]);

  // The transforms, a vector of channels at a time.
  s.split(w.in_channel, w.in_channel, lane, form.lanes).split(w.out_channel, w.out_channel, lane, form.lanes);
  s.reorder({w.in_column, w.gather, w.in_row, w.out_column, w.out_row, w.scatter, lane})
      .partition(w.in_channel)
      .partition(w.out_channel);
  const Var stored{"stored"};
  s.rename({w.scatter, w.out_channel}, stored).unroll({w.gather, stored});
  if (is_float(operands)) schedule_repair(s, isa, form);
  for (const char* buffer : {"sum", "line", "row"}) s.place(buffer, isa.memory);
  tensorize_dot(s, isa, dot, c);
  lowered.kernel = s.vectorize(lane, isa.instructions).kernel();
  return lowered;
}

}  // namespace convmill::cpu
