#include <map>
#include <set>
#include <string>
#include <vector>

#include "graph/layers.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/strided.h"

namespace convmill::graph {
namespace {

/// Whether a Gather keeps the last `rows` positions along one axis of this shape, and all along the others.
bool keeps_last(const Gather& gather, const Shape& shape, int axis, int64_t rows) {
  for (int k = 0; k < std::ssize(shape); ++k) {
    const std::vector<int64_t>& positions = gather.positions[k];
    if (std::ssize(positions) != (k == axis ? rows : shape[k]) || common_step(positions) != 1 ||
        positions.back() != shape[k] - 1)
      return false;
  }
  return true;
}

/// The Concat that puts new rows after state k, if that is the state's only use and the next state is the end of it.
const Node* window_of(const Graph& graph, size_t k, const std::vector<const Node*>& user) {
  ValueId history = graph.state(k);
  while (user[history] != nullptr && is_any<Reshape>(user[history]->op)) history = user[history]->output;
  const Node *join = user[history], *end = graph.producer(graph.unshaped(graph.next_state(k)));
  if (join == nullptr || !is_any<Concat>(join->op) || join->inputs.size() != 2 || join->inputs[0] != history ||
      end == nullptr || !is_any<Gather>(end->op) || end->inputs[0] != join->output)
    return nullptr;
  const int axis = std::get<Concat>(join->op).axis;
  return keeps_last(std::get<Gather>(end->op), graph.type(join->output).shape, axis, graph.type(history).shape[axis])
             ? join
             : nullptr;
}

/// The states that a layer reads after, or while, the next value is written.
std::set<ValueId> endangered_states(const Graph& graph) {
  const Layering layering = group_layers(graph);
  std::set<ValueId> written, endangered;
  for (const Layer& layer : layering.layers) {
    const auto place = layering.places.find(layer.output());
    if (place != layering.places.end() && !is_any<Append>(layer.head().op)) written.insert(place->second);
    for (const ValueId input : layer.inputs())
      if (written.contains(layering.homes[input])) endangered.insert(layering.homes[input]);
  }
  return endangered;
}

}  // namespace

Graph keep_windows(const Graph& graph) {
  if (graph.roles.states.empty()) return graph;
  const std::vector<const Node*> user = sole_users(graph);
  Graph result;
  result.roles = graph.roles;
  std::vector<ValueId> inputs, outputs;
  for (const Port& port : graph.caller_inputs()) inputs.push_back(result.add_input(port.name, graph.type(port.value)));
  for (const Port& port : graph.outputs()) outputs.push_back(port.value);
  std::map<const Node*, ValueId> windows;
  for (size_t k = 0; k < graph.roles.states.size(); ++k) {
    const Value& state = graph.value(graph.state(k));
    const Node* join = window_of(graph, k, user);
    if (join == nullptr) {
      inputs.push_back(result.add_input(state.name, state.type));
      continue;
    }
    const TensorType& window = graph.type(join->output);
    const Array history = graph.roles.states[k].reshaped(graph.type(join->inputs[0]).shape);
    result.roles.states[k] =
        concatenated({zeros_of(graph.type(join->inputs[1])), history}, std::get<Concat>(join->op).axis, window.shape);
    windows[join] = result.add_input(state.name, window);
    inputs.push_back(result.add_placeholder(state.name, state.type));
    outputs[graph.caller_outputs().size() + k] = join->output;
  }
  Rewriter rewriter{graph, result, inputs};
  for (const Node& node : graph.nodes()) {
    if (windows.contains(&node))
      rewriter.replace(node, Append{std::get<Concat>(node.op).axis}, {rewriter.get(node.inputs[1]), windows.at(&node)});
    else
      rewriter.copy(node);
  }
  for (size_t k = 0; k < outputs.size(); ++k) {
    const std::string& name = graph.outputs()[k].name;
    ValueId output = rewriter.get(outputs[k]);
    // The window itself must be the state, so the caller gets a copy.
    if (k < graph.caller_outputs().size() && windows.contains(graph.producer(graph.unshaped(outputs[k]))))
      output = result.add(name, Copy{}, {output});
    result.add_output(name, output);
  }
  return separate_outputs(prune(result));
}

Graph protect_states(const Graph& graph) {
  if (graph.roles.states.empty()) return graph;
  Rewriter rewriter{graph};
  for (const ValueId state : endangered_states(graph))
    rewriter.set(state, rewriter.graph().add(graph.value(state).name, Copy{}, {rewriter.get(state)}));
  for (const Node& node : graph.nodes()) rewriter.copy(node);
  return rewriter.finish();
}

}  // namespace convmill::graph
