#include "graph/ranges.h"

#include <algorithm>

#include "graph/fixed_point.h"
#include "graph/reference.h"

namespace convmill::graph {
namespace {

int64_t bias_of(const Graph& graph, const Node& node, int64_t k) {
  return node.inputs.size() > 2 ? graph.value(node.inputs[2]).constant.value().integer(k) : 0;
}

/// Scaling never falls as a sum rises, unless it overflows; so the extreme sums give the extreme results.
void narrow_conv(const Graph& graph, const Node& node, const Ranges& data, Ranges& result) {
  const TensorType &input = graph.type(node.inputs[0]), &output = graph.type(node.output);
  const Ranges seen = seen_by_taps(graph, node, data);
  Ranges sums(result.size());
  for_each_weight(graph, node, [&](int64_t k, int64_t c, int64_t weight) {
    sums[k].low += std::min(weight * seen[c].low, weight * seen[c].high);
    sums[k].high += std::max(weight * seen[c].low, weight * seen[c].high);
  });
  const bool wide =
      input.dtype == DType::int16 && (node.inputs.size() < 3 || graph.type(node.inputs[2]).dtype == DType::int64);
  for (int64_t k = 0; k < std::ssize(result); ++k) {
    const double product = double{input.scale()} * graph.type(node.inputs[1]).scale(k);
    const Multiplier multiplier{
        (std::get<Conv2d>(node.op).rounds_scale_product ? static_cast<float>(product) : product) / output.scale()};
    const int64_t low = sums[k].low + bias_of(graph, node, k), high = sums[k].high + bias_of(graph, node, k);
    if (std::max(-low, high) > INT32_MAX >> std::max(multiplier.exponent, 0)) continue;
    const auto stored = [&](int64_t sum) {
      return std::clamp((wide ? multiplier.rescale_wide(sum) : multiplier.rescale(sum)) + output.zero_point(),
                        result[k].low, result[k].high);
    };
    result[k] = {stored(low), stored(high)};
  }
}

Ranges clamped(const Graph& graph, const Node& node, Ranges data) {
  const TensorType& type = graph.type(node.output);
  Graph ends;
  ends.add("", node.op, {ends.add_input("", {type, {2}})});
  const std::vector<double> extremes{static_cast<double>(lowest(type.dtype)), static_cast<double>(highest(type.dtype))};
  const Array limits = evaluate(ends, ends.nodes()[0], {Array::of(type.dtype, {2}, extremes)});
  for (Range& range : data) {
    for (int64_t* end : {&range.low, &range.high}) *end = std::clamp(*end, limits.integer(0), limits.integer(1));
  }
  return data;
}

/// Runs a channelwise node, to see what becomes of the channels that are constant in all of its inputs.
void follow_constants(const Graph& graph, const Node& node, std::vector<Ranges>& ranges) {
  Ranges& result = ranges[node.output];
  std::vector<int64_t> constants;
  for (int64_t k = 0; k < std::ssize(result); ++k) {
    if (std::ranges::all_of(node.inputs, [&](ValueId id) { return ranges[id][k].is_point(); })) constants.push_back(k);
  }
  if (constants.empty()) return;
  std::vector<Array> inputs;
  for (const ValueId id : node.inputs) {
    Array& input = inputs.emplace_back(graph.type(id).dtype, graph.type(id).shape);
    for (int64_t at = 0, size = input.size(); at < size; ++at)
      input.set_integer(at, ranges[id][at % std::ssize(result)].low);
  }
  const Array output = evaluate(graph, node, inputs);
  for (const int64_t k : constants) {
    result[k] = {INT64_MAX, INT64_MIN};
    for (int64_t at = k, size = output.size(); at < size; at += std::ssize(result))
      result[k] = {std::min(result[k].low, output.integer(at)), std::max(result[k].high, output.integer(at))};
  }
}

bool is_quantized_image(const TensorType& type) {
  return type.quantization && !type.per_channel() && type.shape.size() == 4;
}

}  // namespace

bool is_channelwise(const Graph& graph, const Node& node) {
  const TensorType& result = graph.type(node.output);
  const auto is_alike = [&](ValueId id) {
    return is_quantized_image(graph.type(id)) && graph.type(id).shape[3] == result.shape[3];
  };
  if (!is_quantized_image(result) || !is_alike(node.inputs[0])) return false;
  if (const auto* conv = std::get_if<Conv2d>(&node.op))
    return conv->groups > 1 && conv->groups == result.shape[3] && has_known_sums(graph, node);
  if (const auto* mean = std::get_if<Mean>(&node.op)) return std::ranges::count(mean->axes, 3) == 0;
  return (is_elementwise(node.op) || is_any<Pool2d>(node.op)) && std::ranges::all_of(node.inputs, is_alike);
}

bool has_known_sums(const Graph& graph, const Node& node) {
  const auto* conv = std::get_if<Conv2d>(&node.op);
  const auto is_constant = [&](ValueId id) { return graph.value(id).constant.has_value(); };
  if (conv == nullptr || !is_quantized_image(graph.type(node.inputs[0])) ||
      size_of(graph.type(node.inputs[1]).dtype) != 1 ||
      !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_constant))
    return false;
  const DType data = graph.type(node.inputs[0]).dtype;
  const int64_t outputs = graph.type(node.output).shape[3];
  const int64_t depth = element_count(graph.type(node.inputs[1]).shape) / outputs;
  const int64_t largest_sum = depth * (highest(data) - lowest(data)) * UINT8_MAX;
  const bool is_wide = node.inputs.size() > 2 && graph.type(node.inputs[2]).dtype == DType::int64;
  const int64_t room = (is_wide ? INT64_MAX / 2 : INT32_MAX) - largest_sum;
  for (int64_t k = 0; k < outputs; ++k)
    if (bias_of(graph, node, k) > room || bias_of(graph, node, k) < -room) return false;
  return true;
}

Ranges seen_by_taps(const Graph& graph, const Node& node, Ranges data) {
  const auto& conv = std::get<Conv2d>(node.op);
  const bool is_padded = conv.rows.pads() || conv.columns.pads();
  const int64_t zero = graph.type(node.inputs[0]).zero_point();
  for (Range& range : data) {
    range = {range.low - zero, range.high - zero};
    if (is_padded) range = {std::min<int64_t>(range.low, 0), std::max<int64_t>(range.high, 0)};
  }
  return data;
}

std::vector<Ranges> channel_ranges(const Graph& graph) {
  std::vector<Ranges> ranges(graph.values().size());
  for (ValueId id = 0; id < std::ssize(ranges); ++id) {
    const TensorType& type = graph.type(id);
    if (is_quantized_image(type)) ranges[id].assign(type.shape[3], {lowest(type.dtype), highest(type.dtype)});
  }
  for (const Node& node : graph.nodes()) {
    if (has_known_sums(graph, node))
      narrow_conv(graph, node, ranges[node.inputs[0]], ranges[node.output]);
    else if (is_channelwise(graph, node) && is_any<Clamp>(node.op))
      ranges[node.output] = clamped(graph, node, ranges[node.inputs[0]]);
    else if (is_channelwise(graph, node))
      follow_constants(graph, node, ranges);
  }
  return ranges;
}

}  // namespace convmill::graph
