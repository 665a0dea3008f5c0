#include "targets/cortex_m/quantized_conv.h"

#include <algorithm>
#include <numeric>

#include "ir/simplify.h"
#include "lower/elementwise.h"
#include "schedule/schedule.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

void require_integers(const graph::Graph& graph, const graph::Node& node) {
  for (const graph::ValueId value : {node.inputs[0], node.inputs[1]}) {
    const DType dtype = graph.type(value).dtype;
    if (is_float(dtype) || size_of(dtype) > 2) throw ScheduleError{"conv", "it multiplies {}", name_of(dtype)};
  }
  if (!has_constant_weights(graph, node)) throw ScheduleError{"conv", "its weights are not constant"};
}

/// The channel's one result, if it has only one.
std::optional<int64_t> sole_result(const Scaling& scaling, const Scaling::Channel& channel) {
  if (size_of(scaling.dtype) > 2 || channel.multiplier.exponent > 0 ||
      !Interval::of(DType::int32).contains(channel.sums))
    return {};
  const int64_t first = scaling.result(channel, channel.sums.low);
  return first == scaling.result(channel, channel.sums.high) ? std::optional{first} : std::nullopt;
}

}  // namespace

QuantizedConv::QuantizedConv(const graph::Graph& graph, const graph::Layer& layer)
    : shape{ConvShape::of(graph, layer.head())},
      data{graph.type(layer.head().inputs[0])},
      rest{std::span{layer.nodes}.subspan(1)} {
  const graph::Node& node = layer.head();
  require_integers(graph, node);
  const graph::Value& source = graph.value(node.inputs[1]);
  const Array* biases = node.inputs.size() > 2 ? &graph.value(node.inputs[2]).constant.value() : nullptr;
  const graph::Element& result = graph.type(node.output);
  scaling = {
      {}, result.dtype, result.zero_point(), take_limits(graph, node, rest), sum_type_of(graph, node) == DType::int64};

  const Shape strides = strides_of(source.type.shape);
  const graph::FilterLayout layout = shape.op.filter_layout;
  const int64_t below = lowest(data.dtype) - data.zero_point(), above = highest(data.dtype) - data.zero_point();
  for (int64_t k = 0; k < shape.op.groups * shape.out_channels; ++k) {
    const int64_t bias = biases != nullptr ? biases->integer(k) : 0;
    Scaling::Channel channel{bias, conv_multiplier(graph, node, k), {bias, bias}};
    for (int64_t at = 0; at < shape.depth(); ++at) {
      const int64_t tap = at / shape.in_channels;
      const int64_t value =
          source.constant->integer(k * strides[layout.o] + tap / shape.taps_across * strides[layout.h] +
                                   tap % shape.taps_across * strides[layout.w] +
                                   at % shape.in_channels * strides[layout.i]) -
          source.type.zero_point(k);
      weights_.push_back(static_cast<int32_t>(value));
      channel.bias -= value * data.zero_point();
      channel.sums.low += value * (value < 0 ? above : below);
      channel.sums.high += value * (value < 0 ? below : above);
    }
    if (const std::optional<int64_t> sole = sole_result(scaling, channel)) {
      const int64_t quadrupled = 4 * (*sole - scaling.zero_point);
      channel = {quadrupled, Multiplier::of(0.25), {quadrupled, quadrupled}};
      std::fill(weights_.end() - shape.depth(), weights_.end(), 0);
    }
    scaling.channels.push_back(channel);
  }
  const auto [least, most] = std::ranges::minmax(weights_);
  weight_range = {std::min(least, 0), std::max(most, 0)};
  if (!Interval::of(DType::int16).contains(weight_range)) throw ScheduleError{"conv", "its weights do not fit int16"};
}

Scaling QuantizedConv::scaling_with(int64_t lift) const {
  Scaling lifted = scaling;
  for (int64_t k = 0; k < filters(); ++k)
    lifted.channels[k].bias -= lift * std::reduce(filter(k).begin(), filter(k).end(), int64_t{0});
  return lifted;
}

void QuantizedConv::require_narrow_sums() const {
  if (scaling.is_wide && shape.depth() * std::max(-weight_range.low, weight_range.high) >= 1 << 16)
    throw ScheduleError{"conv", "its sums may overflow 32 bits"};
}

Interval take_limits(const graph::Graph& graph, const graph::Node& node, std::span<const graph::Node>& after) {
  const DType dtype = graph.type(node.output).dtype;
  if (after.empty() || !std::holds_alternative<graph::Clamp>(after[0].op)) return Interval::of(dtype);
  const graph::Node& clamp = after[0];
  after = after.subspan(1);
  const auto clamped = [&](int64_t value) {
    return as_integer(simplify(lower_elementwise(graph, clamp, {integer(dtype, value)}))).value();
  };
  return {clamped(lowest(dtype)), clamped(highest(dtype))};
}

}  // namespace convmill::cortex_m
