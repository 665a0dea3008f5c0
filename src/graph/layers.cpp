#include "graph/layers.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

namespace convmill::graph {
namespace {

/// Layers by their output so far. Values are numbered as they are made, so this is an order in which they can run.
using Layers = std::map<ValueId, Layer>;

/// A layer's nodes become one expression, so a long chain of them is cut up.
constexpr size_t max_nodes = 8;

bool is_conv(const Layer& layer) { return std::holds_alternative<Conv2d>(layer.head().op); }

/// Whether a node can join the layer before it. A table, a call of the maths library or a quantised division would cost
/// that layer its vector instructions, so these start their own.
bool can_follow(const Op& op, const Element& result) {
  if (const auto* unary = std::get_if<Unary>(&op)) return unary->kind == Unary::Kind::hard_swish;
  if (const auto* binary = std::get_if<Binary>(&op))
    return binary->kind != Binary::Kind::power && binary->kind != Binary::Kind::squared_difference &&
           !(binary->kind == Binary::Kind::divide && result.quantization);
  return is_any<Clamp, Convert, Rescale>(op);
}

/// Whether a node's result has the very bytes of its input.
bool keeps_bytes(const Graph& graph, const Node& node) {
  return is_any<Reshape, Cast>(node.op) && graph.type(node.output).dtype == graph.type(node.inputs[0]).dtype;
}

/// The input whose layer an elementwise node joins: a convolution's for choice, and then the later.
std::optional<ValueId> host_of(const Graph& graph, const Node& node, const Layers& layers,
                               const std::vector<int>& uses) {
  if (!can_follow(node.op, graph.type(node.output))) return std::nullopt;
  std::vector<ValueId> hosts = node.inputs;
  std::erase_if(hosts, [&](ValueId input) {
    if (uses[input] != 1 || !layers.contains(input)) return true;
    const Layer& layer = layers.at(input);
    return layer.nodes.size() >= max_nodes || graph.type(input).shape != graph.type(node.output).shape ||
           !(is_conv(layer) || is_elementwise(layer.head().op));
  });
  if (hosts.empty()) return std::nullopt;
  return std::ranges::max(hosts, {}, [&](ValueId host) { return std::pair{is_conv(layers.at(host)), host}; });
}

std::vector<ValueId> find_homes(const Graph& graph) {
  std::vector<ValueId> homes(graph.values().size());
  std::iota(homes.begin(), homes.end(), 0);
  std::vector<bool> is_output(homes.size()), holds_port(homes.size());
  for (const Port& output : graph.outputs()) is_output[output.value] = true;
  for (const Port& input : graph.inputs()) holds_port[input.value] = true;
  for (const Node& node : graph.nodes()) {
    const ValueId source = homes[node.inputs[0]];
    const bool owes_copy = is_output[node.output] && (holds_port[source] || graph.value(source).constant);
    if (keeps_bytes(graph, node) && !owes_copy) homes[node.output] = source;
    if (is_output[node.output]) holds_port[homes[node.output]] = true;
  }
  return homes;
}

}  // namespace

std::vector<ValueId> Layer::inputs() const {
  std::vector<ValueId> inputs;
  std::set<ValueId> seen;
  for (const Node& node : nodes) {
    for (const ValueId input : node.inputs) {
      if (seen.insert(input).second) inputs.push_back(input);
    }
    seen.insert(node.output);
  }
  return inputs;
}

Layering group_layers(const Graph& graph) {
  Layering layering{.homes = find_homes(graph)};
  const std::vector<int> uses = count_uses(graph);
  Layers layers;
  for (const Node& node : graph.nodes()) {
    if (layering.homes[node.output] != node.output) continue;
    Layer& layer = layers[node.output];
    if (const std::optional<ValueId> host = host_of(graph, node, layers, uses))
      layer = std::move(layers.extract(*host).mapped());
    layer.nodes.push_back(node);
  }
  for (auto& [output, layer] : layers) layering.layers.push_back(std::move(layer));
  return layering;
}

}  // namespace convmill::graph
