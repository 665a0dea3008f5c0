#include <algorithm>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"

namespace convmill::graph {

Graph merge_clamps(const Graph& graph) {
  Rewriter rewriter{graph};
  const std::vector<const Node*> user = sole_users(graph);
  for (const Node& node : graph.nodes()) {
    if (!std::holds_alternative<Clamp>(node.op)) {
      rewriter.copy(node);
    } else if (!rewriter.has(node.output)) {
      Clamp merged;
      std::vector<ValueId> results;
      for (const Node* at = &node; at != nullptr && std::holds_alternative<Clamp>(at->op); at = user[at->output]) {
        const auto [low, high] = std::get<Clamp>(at->op);
        merged = {std::clamp(merged.low, low, high), std::clamp(merged.high, low, high)};
        results.push_back(at->output);
      }
      const ValueId image = rewriter.replace(node, merged, rewriter.inputs_of(node));
      for (const ValueId id : results) rewriter.set(id, image);
    }
  }
  return rewriter.finish();
}

}  // namespace convmill::graph
