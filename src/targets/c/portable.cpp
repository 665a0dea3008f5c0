#include "targets/c/portable.h"

#include "lower/conv.h"
#include "schedule/schedule.h"

namespace convmill {
namespace {

using namespace ir;

/// Sums up to 16 channels side by side: each pixel is then read once for all of them, the test for padding is made
/// once for each tap, and the innermost loop is one that C compilers vectorise.
///
///     for n, y, x, k:                          for n, y, x, g, ko:
///       sum = bias                               for ki: sum[ki] = bias
///       for ry, rx, c:                           for ry, rx, if inside, for c:
///         sum += data * kernel                     for ki: sum[ki] += data * weights[g, ko, ry, rx, c, ki]
///       out = requantize(sum)                    for ki: out = requantize(sum[ki])
Kernel schedule_conv(Kernel kernel, const ConvShape& shape, DType weights) {
  constexpr int64_t most_channels = 16;
  const auto [n, y, x, k, ry, rx, c] = ConvLoops{};
  const Var g{"g"}, ko{"ko"}, ki{"ki"};
  const int64_t side_by_side = shape.is_depthwise() ? shape.op.groups : shape.out_channels;
  Schedule schedule{std::move(kernel)};
  schedule.split(k, g, k, side_by_side).split(k, ko, ki, std::min(side_by_side, most_channels));
  if (schedule.buffer("kernel")->data)
    schedule.pack("kernel", {g, ko, ry, rx, c, ki}, {.name = "weights", .dtype = weights});
  return schedule.reorder({ko, ry, rx, c, ki}).partition(ko).guard(ry).guard(rx).block_sums(dot_products).kernel();
}

/// The narrowest that holds a weight less its zero point.
DType weight_type(const graph::Element& filter) {
  if (!filter.quantization) return DType::float32;
  return fits_int8(filter) ? DType::int8 : DType::int16;
}

}  // namespace

Target portable_target() { return {.name = "c", .summary = "portable C99", .dialect = {.cflags = {"-O2"}}}; }

Lowered schedule_portable(const graph::Graph& graph, const graph::Layer& layer) {
  Lowered lowered = lower(graph, layer);
  if (is_conv(graph, layer) && has_sum(lowered.kernel))
    lowered.kernel = schedule_conv(std::move(lowered.kernel), ConvShape::of(graph, layer.head()),
                                   weight_type(graph.type(layer.head().inputs[1])));
  else
    lowered.kernel = Schedule{std::move(lowered.kernel)}.block_sums(plain_sums).kernel();
  return lowered;
}

}  // namespace convmill
