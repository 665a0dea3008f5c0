#include "lower/conv.h"
#include "schedule/schedule.h"
#include "targets/cortex_m/schedules.h"

namespace convmill::cortex_m {

using namespace ir;

bool is_float_conv(const graph::Graph& graph, const graph::Layer& layer) {
  return is_conv(graph, layer) && graph.type(layer.head().inputs[0]).dtype == DType::float32;
}

/// 3 pixels by 4 channels, with their 7 operands, leave a C compiler room in the FPU's 32 registers. A depthwise layer
/// shares no pixel between channels, and a dense layer has but one, so these take 8 channels of one pixel.
Scheduled schedule_floats(const graph::Graph& graph, const graph::Layer& layer) {
  const ConvShape shape = ConvShape::of(graph, layer.head());
  const auto [n, y, x, k, ry, rx, c] = ConvLoops{};
  const Var g{"g"}, xi{"xi"}, ko{"ko"}, ki{"ki"};
  const int64_t pixels = shape.is_depthwise() ? 1 : std::min<int64_t>(shape.columns, 3);
  const int64_t side_by_side = shape.is_depthwise() ? shape.op.groups : shape.out_channels;
  Scheduled result{lower(graph, layer)};
  Schedule s{std::move(result.kernel)};
  s.split(k, g, k, side_by_side)
      .split(k, ko, ki, std::min<int64_t>(side_by_side, pixels == 1 ? 8 : 4))
      .split(x, x, xi, pixels);
  if (s.buffer("kernel")->data) s.pack("kernel", {g, ko, ry, rx, c, ki}, {"weights"});
  s.reorder({x, g, ko, ry, rx, c, xi, ki}).partition(x).partition(ko).guard(ry).guard(rx).unroll({xi, ki});
  result.kernel = s.block_sums(dot_products).kernel();
  result.fallback = "the micro-kernels multiply integers, so its tiles are left to the C compiler and the FPU";
  return result;
}

}  // namespace convmill::cortex_m
