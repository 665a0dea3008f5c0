#include <array>

#include "targets/cpu/schedules.h"
#include "targets/target.h"

namespace convmill::cpu {

using namespace ir;

/// Reads the input where it lies, and skips the taps on padding. A tile is up to 7 or 8 pixels of one row by one
/// vector. Each tap goes through all of them, so that no sum waits for the one before, and neighbours share their
/// loads.
Lowered schedule_depthwise(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const Isa& isa = machine.isa;
  const ConvShape shape = ConvShape::of(graph, layer.head());
  const int64_t most_pixels = std::array{shape.taps_across > 3 ? 8 : 7, 4, 10}.at(machine.choice.rank % 3);
  const int64_t lanes = isa.lanes_for(11);  // 7 sums, 3 weights and a pixel
  const auto [n, y, x, k, ry, rx, c] = ConvLoops{};
  const Var xi{"xi"}, lane{"lane"};
  const bool unrolls_taps = shape.taps_across <= most_unrolled_taps;
  const bool is_wide = sum_type_of(graph, layer.head()) == DType::int64;
  Lowered lowered = lower(graph, layer, {.only_products = is_wide, .short_scaling = isa.scaling});
  require_sum(lowered.kernel);
  Schedule s{std::move(lowered.kernel)};
  const DType weights = is_float(s.buffer("data")->dtype) ? DType::float32 : DType::int16;
  s.split(k, k, lane, lanes).pack("kernel", {k, c, ry, rx, lane}, {"weights", arena_memory, weights});
  s.split(x, x, xi, ceil_div(shape.columns, ceil_div(shape.columns, most_pixels)));
  s.reorder({x, k, c, ry, rx, xi, lane});
  share_outer_loop(s, machine, shape.macs());
  s.partition(x).partition(k).guard(ry);
  s.unroll(unrolls_taps ? std::vector{xi, rx} : std::vector{xi}).block_sums(dot_products);
  if (is_wide || machine.finishes_by_lane)
    vectorize_taps(s, isa, c, {});
  else
    s.place("sum", isa.memory).vectorize(lane, isa.instructions);
  lowered.kernel = s.kernel();
  return lowered;
}

}  // namespace convmill::cpu
