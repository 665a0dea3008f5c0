#include <algorithm>

#include "support/lists.h"
#include "targets/x86/conv_plan.h"
#include "targets/x86/schedules.h"

namespace convmill::x86 {

using namespace ir;

Lowered schedule_winograd(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const Isa& isa = machine.isa;
  const ConvShape shape = ConvShape::of(graph, layer.head());
  const DType operands = is_float(graph.type(layer.head().inputs[0]).dtype) ? DType::float32 : DType::int16;
  std::vector<int64_t> sides{2, 4};
  std::erase_if(sides, [&](int64_t side) { return !suits_winograd(graph, layer.head(), side); });
  const int sharers = is_worth_sharing(shape.macs()) ? machine.threads : 1;
  const DType direct = isa.is_avx512 && suits_vnni(graph, layer.head()) ? DType::uint8 : operands;
  const auto plan = plan_winograd(isa, shape, operands, direct, sharers, sides, machine.choice);
  if (!plan) throw ScheduleError{"winograd", "direct convolution is quicker"};

  const WinogradLoops w;
  const auto [po, pi, ko, kv, lane, c, j] = TileLoops{};
  const std::vector<Var> vectors = is_float(operands) ? std::vector{kv, lane} : std::vector{kv, lane, j};
  Lowered lowered = lower_winograd(graph, layer, plan->form);
  Schedule s{std::move(lowered.kernel)};

  // The products, panel by panel: each weight is used by every tile of the block while it is in L1.
  if (!is_float(operands)) s.split(c, c, j, 2, Tail::pad);
  s.split(w.k, ko, kv, plan->tile.vectors * isa.lanes).split(kv, kv, lane, isa.lanes);
  s.pack("kernel", concatenated<Var>({{w.slice, w.point, ko, c}, vectors}), {"weights", arena_memory, operands});
  try {
    if (sharers > 1) s.bind(plan->form.slice < shape.out_channels ? w.slice : w.block, cpu_threads);
  } catch (const ScheduleError&) {
    // Direct convolution would round differently from one thread's Winograd.
    return schedule_winograd({isa, 1, machine.choice}, graph, layer);
  }
  s.partition(w.block).split(w.tile, po, pi, plan->tile.pixels).reorder(concatenated<Var>({{ko, po, c, pi}, vectors}));
  if (s.buffer("weights")->bytes() > l2_bytes)
    prefetch_next_panel(s, isa, ceil_div(plan->form.block, plan->tile.pixels), {w.slice, w.point, ko}, {c});
  unroll_tiles(s, plan->tile, s.buffer("weights")->shape[3]);

  // The transforms, a vector of channels at a time.
  s.split(w.in_channel, w.in_channel, lane, isa.lanes).split(w.out_channel, w.out_channel, lane, isa.lanes);
  s.reorder({w.in_column, w.gather, w.in_row, w.out_column, w.out_row, w.scatter, lane})
      .partition(w.in_channel)
      .partition(w.out_channel);
  s.unroll({w.gather, w.scatter});
  for (const char* buffer : {"sum", "line", "row"}) s.place(buffer, isa.memory);
  lowered.kernel = s.tensorize({lane, c}, isa.instructions).vectorize(lane, isa.instructions).kernel();
  return lowered;
}

}  // namespace convmill::x86
