#include "graph/layers.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <set>

namespace convmill::graph {
namespace {

/// Layers by their output so far. Values are numbered as they are made, so this is an order in which they can run.
using Layers = std::map<ValueId, Layer>;

/// A layer's nodes become one expression, so a long chain of them is cut up.
constexpr size_t max_nodes = 8;

bool is_conv(const Layer& layer) { return std::holds_alternative<Conv2d>(layer.head().op); }

/// Whether a node can join the layer before it. A table, a call of the maths library or a quantised division would cost
/// that layer its vector instructions, so these start their own. So does a Cast, unless it narrows sums.
bool can_follow(const Graph& graph, const Node& node) {
  const Op& op = node.op;
  const Element& result = graph.type(node.output);
  if (is_any<Cast>(op))
    return graph.type(node.inputs[0]).dtype == DType::int32 && size_of(result.dtype) <= 2 && !is_float(result.dtype);
  if (const auto* unary = std::get_if<Unary>(&op)) return unary->kind == Unary::Kind::hard_swish;
  if (const auto* binary = std::get_if<Binary>(&op))
    return binary->kind != Binary::Kind::power && binary->kind != Binary::Kind::squared_difference &&
           !(binary->kind == Binary::Kind::divide && result.quantization);
  return is_any<Clamp, Convert, Rescale>(op);
}

/// Whether a node is a function of floats, and the layer nothing but arithmetic on them, as at the start of a GELU.
/// There is then little to lose, and a pass over the tensor to save.
bool is_function_after_arithmetic(const Graph& graph, const Node& node, const Layer& layer) {
  const auto* unary = std::get_if<Unary>(&node.op);
  const auto is_arithmetic = [&](const Node& each) {
    return is_any<Binary>(each.op) && can_follow(graph, each) && graph.type(each.output).dtype == DType::float32;
  };
  using enum Unary::Kind;
  return unary != nullptr && (unary->kind == erf || unary->kind == tanh || unary->kind == logistic) &&
         std::ranges::all_of(layer.nodes, is_arithmetic);
}

/// Whether a node's result has the very bytes of its input.
bool keeps_bytes(const Graph& graph, const Node& node) {
  return is_any<Reshape, Cast, Assign>(node.op) && graph.type(node.output).dtype == graph.type(node.inputs[0]).dtype;
}

/// The input whose layer an elementwise node joins: a convolution's for choice, and then the later. It comes after
/// `loop_start`.
std::optional<ValueId> host_of(const Graph& graph, const Node& node, const Layers& layers, const std::vector<int>& uses,
                               ValueId loop_start) {
  std::vector<ValueId> hosts = node.inputs;
  std::erase_if(hosts, [&](ValueId input) {
    if (uses[input] != 1 || !layers.contains(input) || input <= loop_start) return true;
    const Layer& layer = layers.at(input);
    if (!can_follow(graph, node) && !is_function_after_arithmetic(graph, node, layer)) return true;
    return layer.nodes.size() >= max_nodes || graph.type(input).shape != graph.type(node.output).shape ||
           !(is_conv(layer) || is_elementwise(layer.head().op));
  });
  if (hosts.empty()) return std::nullopt;
  return std::ranges::max(hosts, {}, [&](ValueId host) { return std::pair{is_conv(layers.at(host)), host}; });
}

/// Whether an elementwise node's other input can be made in the layer that the node joins, as where a PReLU is spelt
/// with a maximum. Its own layer must read no tensor that the host does not.
bool can_share_layer(const Graph& graph, const Layer& host, const Layer& other) {
  const std::vector<ValueId> shared = host.inputs();
  const auto is_free = [&](ValueId id) { return graph.value(id).constant || std::ranges::count(shared, id) > 0; };
  return !is_conv(host) && host.nodes.size() + other.nodes.size() < max_nodes && can_follow(graph, other.head()) &&
         graph.type(other.output()).shape == graph.type(host.output()).shape &&
         std::ranges::all_of(other.inputs(), is_free);
}

std::vector<ValueId> find_homes(const Graph& graph) {
  std::vector<ValueId> homes(graph.values().size());
  std::iota(homes.begin(), homes.end(), 0);
  // A home is taken if its memory is settled, so that it cannot be that of an output or of an Assign too.
  std::vector<bool> is_output(homes.size()), is_taken(homes.size());
  for (const Port& output : graph.outputs()) is_output[output.value] = true;
  for (const Port& input : graph.inputs()) is_taken[input.value] = true;
  for (const Node& node : graph.nodes()) {
    const ValueId source = homes[node.inputs[0]];
    const bool assigns = is_any<Assign>(node.op), settles = assigns || is_output[node.output];
    const bool owes_copy =
        settles && (is_taken[source] || graph.value(source).constant || (assigns && source < node.inputs[1]));
    if (keeps_bytes(graph, node) && !owes_copy) homes[node.output] = source;
    if (settles || is_any<Copy, Stack, LoopResult>(node.op)) is_taken[homes[node.output]] = true;
  }
  return homes;
}

/// The Assign that ends a loop, if the node is one.
const Assign* loop_end(const Node& node) {
  const auto* assign = std::get_if<Assign>(&node.op);
  return assign != nullptr && assign->steps > 1 ? assign : nullptr;
}

/// For each value, the one after which its innermost loop starts, or -1.
std::vector<ValueId> loop_starts(const Graph& graph) {
  std::vector<ValueId> starts(graph.values().size(), -1);
  for (const Node& node : graph.nodes()) {
    for (ValueId id = node.output; loop_end(node) != nullptr && id > node.inputs[1]; --id)
      starts[id] = std::max(starts[id], node.inputs[1]);
  }
  return starts;
}

void find_places_and_loops(const Graph& graph, Layering& layering) {
  for (size_t k = 0; k < graph.roles.states.size(); ++k)
    layering.places[layering.homes[graph.next_state(k)]] = graph.state(k);
  const auto layers_up_to = [&](ValueId id) -> size_t {
    return std::ranges::upper_bound(layering.layers, id, {}, &Layer::output) - layering.layers.begin();
  };
  for (const Node& node : graph.nodes()) {
    if (is_any<Assign>(node.op)) layering.places[layering.homes[node.output]] = node.inputs[1];
    if (const Assign* end = loop_end(node))
      layering.loops.push_back({layers_up_to(node.inputs[1]), layers_up_to(node.output) - 1, end->steps});
  }
}

/// A Select by one bool looks at only one of its sides. So a layer has the guards that all uses of its result share.
void find_guards(const Graph& graph, Layering& layering) {
  std::map<ValueId, std::vector<Guard>> shared;
  const auto use = [&](ValueId id, const std::vector<Guard>& guards) {
    std::vector<Guard>& known = shared.try_emplace(layering.homes[id], guards).first->second;
    known.erase(std::ranges::mismatch(known, guards).in1, known.end());
  };
  for (const Port& output : graph.outputs()) use(output.value, {});
  for (const auto& [home, place] : layering.places) use(home, {});
  for (Layer& layer : std::views::reverse(layering.layers)) {
    std::vector<Guard>& guards = layer.guards = shared[layer.output()];
    guards.erase(std::ranges::find_if(guards, [&](const Guard& guard) { return guard.condition >= layer.output(); }),
                 guards.end());
    for (const Node& node : layer.nodes) {
      const ValueId condition = layering.homes[node.inputs[0]];
      const bool branches = is_any<Select>(node.op) && element_count(graph.type(condition).shape) == 1 &&
                            !graph.value(condition).constant;
      for (size_t k = 0; k < node.inputs.size(); ++k) {
        std::vector<Guard> own = guards;
        if (branches && k > 0) own.push_back({condition, k == 1});
        use(node.inputs[k], own);
      }
    }
  }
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

ValueId Layering::place_of(ValueId id) const {
  if (const auto view = views.find(homes[id]); view != views.end()) return view->second.whole;
  const auto place = places.find(homes[id]);
  return place != places.end() ? place->second : homes[id];
}

Layering group_layers(const Graph& graph) {
  Layering layering{.homes = find_homes(graph)};
  const std::vector<int> uses = count_uses(graph);
  const std::vector<ValueId> starts = loop_starts(graph);
  Layers layers;
  for (const Node& node : graph.nodes()) {
    if (layering.homes[node.output] != node.output) continue;
    Layer& layer = layers[node.output];
    if (const std::optional<ValueId> host = host_of(graph, node, layers, uses, starts[node.output])) {
      layer = std::move(layers.extract(*host).mapped());
      const ValueId other = node.inputs[node.inputs[0] == *host ? node.inputs.size() - 1 : 0];
      if (uses[other] == 1 && other > starts[node.output] && layers.contains(other) &&
          can_share_layer(graph, layer, layers.at(other))) {
        const Layer branch = std::move(layers.extract(other).mapped());
        layer.nodes.insert(layer.nodes.end(), branch.nodes.begin(), branch.nodes.end());
      }
    }
    layer.nodes.push_back(node);
  }
  for (auto& [output, layer] : layers) layering.layers.push_back(std::move(layer));
  find_places_and_loops(graph, layering);
  find_guards(graph, layering);
  for (Layer& layer : layering.layers)
    layer.stands_alone =
        !layer.guards.empty() || starts[layer.output()] >= 0 || layering.places.contains(layer.output());
  return layering;
}

}  // namespace convmill::graph
