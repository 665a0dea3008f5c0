#include "graph/passes/rewriter.h"

#include <algorithm>

#include "support/error.h"

namespace convmill::graph {

Rewriter::Rewriter(const Graph& old, Graph& into, const std::vector<ValueId>& inputs)
    : old_{old}, new_{into}, images_(old.values().size()) {
  for (size_t k = 0; k < inputs.size(); ++k) set(old.inputs()[k].value, inputs[k]);
}

Rewriter::Rewriter(const Graph& old) : old_{old}, new_{own_}, images_(old.values().size()) {
  new_.roles = old.roles;
  for (const Port& input : old.inputs()) set(input.value, new_.add_input(input.name, old.type(input.value)));
}

ValueId Rewriter::get(ValueId old) {
  if (const std::optional<ValueId> image = images_[old]) return *image;
  const Value& value = old_.value(old);
  if (!value.constant) throw InternalError{"a pass uses {} before it has made it", value.name};
  return images_[old].emplace(new_.add_constant(value.name, *value.constant, value.type.quantization));
}

std::vector<ValueId> Rewriter::inputs_of(const Node& node) {
  std::vector<ValueId> inputs = node.inputs;
  for (ValueId& input : inputs) input = get(input);
  return inputs;
}

ValueId Rewriter::replace(const Node& node, Op op, std::vector<ValueId> inputs) {
  return images_[node.output].emplace(new_.add(node.name, std::move(op), std::move(inputs), old_.type(node.output)));
}

Graph Rewriter::finish() {
  for (const Port& output : old_.outputs()) new_.add_output(output.name, get(output.value));
  return std::move(new_);
}

std::vector<ValueId> inlined(Graph& into, const Graph& part, const std::vector<ValueId>& inputs) {
  Rewriter rewriter{part, into, inputs};
  for (const Node& node : part.nodes()) rewriter.copy(node);
  std::vector<ValueId> outputs;
  for (const Port& output : part.outputs()) outputs.push_back(rewriter.get(output.value));
  return outputs;
}

std::vector<const Node*> sole_users(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<const Node*> users(uses.size());
  for (const Node& node : graph.nodes()) {
    for (const ValueId input : node.inputs) users[input] = uses[input] == 1 ? &node : nullptr;
  }
  return users;
}

std::vector<const Node*> producers(const Graph& graph) {
  std::vector<const Node*> nodes(graph.values().size());
  for (const Node& node : graph.nodes()) nodes[node.output] = &node;
  return nodes;
}

std::vector<bool> after_window(const Graph& graph) {
  std::vector<bool> after(graph.values().size());
  for (const Node& node : graph.nodes()) {
    after[node.output] = is_any<Conv2d, Pool2d, Bilinear>(node.op) ||
                         std::ranges::any_of(node.inputs, [&](ValueId input) -> bool { return after[input]; });
  }
  return after;
}

}  // namespace convmill::graph
