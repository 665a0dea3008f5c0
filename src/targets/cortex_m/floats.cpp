#include "lower/conv.h"
#include "targets/cortex_m/schedules.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

/// Tiles of pixels by channels. A depthwise layer shares no pixel between channels, so its tiles have one.
/// The weights are as small in flash as they can be. If many pixels use them, each tile's are expanded to RAM once.
Scheduled schedule_floats(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer,
                          int64_t most_pixels, int64_t most_channels, bool in_vectors) {
  constexpr int64_t least_reads = 8;
  const ConvShape shape = ConvShape::of(graph, layer.head());
  const auto [n, y, x, k, ry, rx, c] = ConvLoops{};
  const Var g{"g"}, xi{"xi"}, ko{"ko"}, ki{"ki"};
  const int64_t pixels = shape.is_depthwise() ? 1 : std::min(shape.columns, most_pixels);
  const int64_t side_by_side = shape.is_depthwise() ? shape.op.groups : shape.out_channels;
  const int64_t channels = std::min<int64_t>(side_by_side, pixels == 1 ? 8 : most_channels);
  Scheduled result{lower(graph, layer)};
  require_sum(result.kernel);
  Schedule s{std::move(result.kernel)};
  s.split(k, g, k, side_by_side).split(k, ko, ki, channels).split(x, x, xi, pixels);
  const bool is_constant = s.buffer("kernel")->data.has_value();
  const bool stages = is_constant && machine.aim == Optimize::speed &&
                      8 * channels * shape.depth() <= machine.most_scratch_bytes() &&
                      shape.batch * shape.rows * ceil_div(shape.columns, pixels) >= least_reads;
  if (is_constant) s.pack("kernel", {g, ko, ry, rx, c, ki}, {"weights"});
  s.reorder(stages ? std::vector{g, ko, n, y, x, ry, rx, c, xi, ki} : std::vector{x, g, ko, ry, rx, c, xi, ki});
  const Staged near = stages ? s.stage("weights", ko, {.name = "near"}) : Staged{};
  if (is_constant) s.compress("weights", {0, 1, 5});
  s.partition(x).partition(ko).guard(ry).guard(rx);
  if (in_vectors) {
    s.unroll({xi}).block_sums(dot_products).place("sum", helium().memory).vectorize(ki, helium().instructions);
    if (stages) s.vectorize(near.loops.back(), helium().instructions);
  } else {
    if (most_pixels > 1) s.unroll({xi, ki});
    s.block_sums(dot_products);
  }
  result.kernel = s.kernel();
  return result;
}

}  // namespace

/// 6 of the 8 registers hold sums, and the others weights.
Scheduled schedule_float_vectors(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  return schedule_floats(machine, graph, layer, 3, helium().widest, true);
}

/// 3 pixels by 4 channels, with their 7 operands, leave a C compiler room in the FPU's 32 registers.
Scheduled schedule_float_tiles(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const bool is_small = machine.isa == Isa::thumb || machine.aim == Optimize::flash;
  Scheduled result = schedule_floats(machine, graph, layer, is_small ? 1 : 3, 4, false);
  result.fallback = result.remarks.scalar =
      "the micro-kernels multiply integers, so its tiles are left to the C compiler and the FPU";
  return result;
}

}  // namespace convmill::cortex_m
