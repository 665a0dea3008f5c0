#include "graph/reference.h"

#include <algorithm>
#include <map>

#include "graph/reference/operators.h"
#include "support/error.h"

namespace convmill::graph {
namespace {

void check_fits(const Array& array, const TensorType& type) {
  if (array.dtype() != type.dtype || array.shape() != type.shape)
    throw InternalError{"{} given for {}", to_string(TensorType{{array.dtype()}, array.shape()}), to_string(type)};
}

}  // namespace

Array evaluate(const Graph& graph, const Node& node, const std::vector<Array>& inputs) {
  reference::Inputs tensors;
  for (size_t k = 0; k < node.inputs.size(); ++k) {
    tensors.push_back({inputs.at(k), graph.type(node.inputs[k])});
    check_fits(tensors[k].array, tensors[k].type);
  }
  return std::visit([&](const auto& op) { return reference::compute(op, tensors, graph.type(node.output)); }, node.op);
}

std::vector<Array> evaluate(const Graph& graph, const std::vector<Array>& inputs,
                            const std::function<void(const Node&, const Array&)>& observe) {
  std::map<ValueId, Array> live;
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    if (const std::optional<Array>& constant = graph.value(id).constant) live.emplace(id, *constant);
  }
  for (size_t k = 0; k < std::min(inputs.size(), graph.inputs().size()); ++k)
    live.emplace(graph.inputs()[k].value, inputs[k]);
  for (size_t k = 0; k < graph.roles.states.size(); ++k) live.emplace(graph.state(k), graph.roles.states[k]);

  std::vector<int> uses = count_uses(graph);
  for (const Node& node : graph.nodes()) {
    std::vector<Array> operands;
    for (const ValueId input : node.inputs) {
      operands.push_back(live.at(input));
      if (--uses[input] == 0) live.erase(input);
    }
    const Array result = evaluate(graph, node, operands);
    if (observe) observe(node, result);
    live.emplace(node.output, result);
  }

  std::vector<Array> outputs;
  for (const Port& output : graph.outputs()) outputs.push_back(live.at(output.value));
  return outputs;
}

}  // namespace convmill::graph
