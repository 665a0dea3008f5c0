#include <algorithm>
#include <numeric>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/ranges.h"
#include "graph/strided.h"

namespace convmill::graph {
namespace {

using Channels = std::vector<int64_t>;

/// Kernels work on a few channels at once, and a ragged end would cost them more than it saves.
constexpr size_t channel_multiple = 4;

/// Whether a node can drop any of its input and output channels, by dropping their weights.
bool mixes_channels(const Graph& graph, const Node& node) {
  return has_known_sums(graph, node) && std::get<Conv2d>(node.op).groups == 1;
}

std::span<const ValueId> images_of(const Node& node) {
  return std::span{node.inputs}.first(is_any<Conv2d>(node.op) ? 1 : node.inputs.size());
}

/// For each value, one of those to which channelwise nodes join it. They all keep the same channels.
std::vector<ValueId> find_families(const Graph& graph) {
  std::vector<ValueId> family(graph.values().size());
  std::iota(family.begin(), family.end(), 0);
  const auto root = [&](ValueId id) {
    while (family[id] != id) id = family[id] = family[family[id]];
    return id;
  };
  for (const Node& node : graph.nodes()) {
    if (!is_channelwise(graph, node)) continue;
    for (const ValueId input : images_of(node)) family[root(input)] = root(node.output);
  }
  for (ValueId id = 0; id < std::ssize(family); ++id) family[id] = root(id);
  return family;
}

/// For each value, the channels that stay; none is listed if all do.
std::vector<Channels> kept_channels(const Graph& graph, const std::vector<Ranges>& ranges) {
  const std::vector<ValueId> family = find_families(graph);
  std::vector<std::vector<bool>> needed(family.size());
  for (ValueId id = 0; id < std::ssize(family); ++id) needed[id].resize(ranges[id].size());
  const auto need_all = [&](ValueId id) { needed[family[id]].clear(); };
  for (ValueId id = 0; id < std::ssize(family); ++id)
    if (graph.value(id).constant) need_all(id);
  for (const Port& port : graph.inputs()) need_all(port.value);
  for (const Port& port : graph.outputs()) need_all(port.value);
  for (const Node& node : graph.nodes()) {
    if (mixes_channels(graph, node)) {
      std::vector<bool>& needs = needed[family[node.inputs[0]]];
      if (needs.empty()) continue;
      const Ranges seen = seen_by_taps(graph, node, ranges[node.inputs[0]]);
      for_each_weight(graph, node, [&](int64_t, int64_t c, int64_t weight) {
        if (weight != 0 && !seen[c].is_point()) needs[c] = true;
      });
    } else if (!is_channelwise(graph, node)) {
      std::ranges::for_each(node.inputs, need_all);
      need_all(node.output);
    }
  }

  std::vector<Channels> kept(family.size());
  for (ValueId id = 0; id < std::ssize(family); ++id) {
    const std::vector<bool>& needs = needed[family[id]];
    const int64_t count = std::ranges::count(needs, true);
    int64_t spare = round_up(std::max<int64_t>(count, 1), channel_multiple) - count;
    if (count + spare >= std::ssize(needs)) continue;
    for (int64_t c = 0; c < std::ssize(needs); ++c)
      if (needs[c] || spare-- > 0) kept[id].push_back(c);
  }
  return kept;
}

/// A constant with only the listed positions along each axis that has a list.
ValueId add_part(Graph& graph, const Value& whole, std::vector<Channels> positions) {
  for (size_t axis = 0; axis < positions.size(); ++axis) {
    if (!positions[axis].empty()) continue;
    positions[axis].resize(whole.type.shape[axis]);
    std::iota(positions[axis].begin(), positions[axis].end(), 0);
  }
  std::optional<Quantization> quantization = whole.type.quantization;
  if (quantization && quantization->per_channel()) {
    Quantization part{.axis = quantization->axis};
    for (const int64_t channel : positions[part.axis]) {
      part.scales.push_back(quantization->scale(channel));
      part.zero_points.push_back(quantization->zero_point(channel));
    }
    quantization = part;
  }
  return graph.add_constant(whole.name, gathered(whole.constant.value(), positions), quantization);
}

/// The bias, with what the channels that go would have added to each sum.
Value grown_bias(const Graph& graph, const Node& node, const Ranges& data, const Channels& kept) {
  const int64_t outputs = graph.type(node.output).shape[3];
  const DType unstated = graph.type(node.inputs[0]).dtype == DType::int16 ? DType::int64 : DType::int32;
  Value bias = node.inputs.size() > 2 ? graph.value(node.inputs[2])
                                      : Value{node.name + "/bias", {{unstated}, {outputs}}, Array{unstated, {outputs}}};
  Array sums{bias.type.dtype, bias.type.shape, bias.constant.value().bytes()};
  if (!kept.empty()) {
    Ranges seen = seen_by_taps(graph, node, data);
    for (const int64_t c : kept) seen[c] = {};
    for_each_weight(graph, node, [&](int64_t k, int64_t c, int64_t weight) {
      sums.set_integer(k, sums.integer(k) + weight * seen[c].low);
    });
  }
  bias.constant = sums;
  return bias;
}

}  // namespace

Graph remove_constant_channels(const Graph& graph) {
  const std::vector<Ranges> ranges = channel_ranges(graph);
  const std::vector<Channels> kept = kept_channels(graph, ranges);
  Rewriter rewriter{graph};
  for (const Node& node : graph.nodes()) {
    const ValueId data = node.inputs[0];
    if (!is_any<Conv2d>(node.op) || (kept[data].empty() && kept[node.output].empty())) {
      rewriter.copy(node);
      continue;
    }
    Conv2d conv = std::get<Conv2d>(node.op);
    const Channels read = conv.groups == 1 ? kept[data] : Channels{};
    if (conv.groups > 1) conv.groups = std::ssize(kept[data]);
    std::vector<Channels> taps(4);
    taps[conv.filter_layout.o] = kept[node.output];
    taps[conv.filter_layout.i] = read;
    rewriter.replace(node, conv,
                     {rewriter.get(data), add_part(rewriter.graph(), graph.value(node.inputs[1]), taps),
                      add_part(rewriter.graph(), grown_bias(graph, node, ranges[data], read), {kept[node.output]})});
  }
  return rewriter.finish();
}

}  // namespace convmill::graph
