#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"

namespace convmill::graph {

Graph separate_outputs(const Graph& graph) {
  Rewriter rewriter{graph};
  std::vector<bool> available(graph.values().size());
  for (const Node& node : graph.nodes()) {
    rewriter.copy(node);
    available[node.output] = true;
  }
  Graph& result = rewriter.graph();
  for (const Port& output : graph.outputs()) {
    ValueId id = rewriter.get(output.value);
    if (!available[output.value]) id = result.add(output.name, Reshape{graph.type(output.value).shape}, {id});
    available[output.value] = false;
    result.add_output(output.name, id);
  }
  return std::move(result);
}

}  // namespace convmill::graph
