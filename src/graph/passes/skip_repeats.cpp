#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/strided.h"

namespace convmill::graph {
namespace {

/// Whether a node does nothing but repeat axes of extent 1.
bool only_repeats(const Graph& graph, const Node& node) {
  const auto* gather = std::get_if<Gather>(&node.op);
  const Shape& from = graph.type(node.inputs[0]).shape;
  for (size_t axis = 0; gather != nullptr && axis < from.size(); ++axis) {
    const std::vector<int64_t>& positions = gather->positions[axis];
    if (from[axis] > 1 && (std::ssize(positions) != from[axis] || common_step(positions) != 1)) return false;
  }
  return gather != nullptr;
}

}  // namespace

Graph skip_repeats(const Graph& graph) {
  Rewriter rewriter{graph};
  const std::vector<const Node*> maker = producers(graph);
  for (const Node& node : graph.nodes()) {
    std::vector<ValueId> inputs = node.inputs;
    for (size_t k = 0; is_any<Binary>(node.op) && k < inputs.size(); ++k) {
      const bool other_is_whole = graph.type(inputs[1 - k]).shape == graph.type(node.output).shape;
      if (other_is_whole && maker[inputs[k]] != nullptr && only_repeats(graph, *maker[inputs[k]]))
        inputs[k] = maker[inputs[k]]->inputs[0];
    }
    for (ValueId& input : inputs) input = rewriter.get(input);
    rewriter.replace(node, node.op, std::move(inputs));
  }
  return rewriter.finish();
}

}  // namespace convmill::graph
