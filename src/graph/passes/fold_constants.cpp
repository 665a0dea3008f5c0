#include <algorithm>
#include <map>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/reference.h"

namespace convmill::graph {

Graph fold_constants(const Graph& graph) {
  Rewriter rewriter{graph};
  std::map<ValueId, Array> known;
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    if (const std::optional<Array>& constant = graph.value(id).constant) known.emplace(id, *constant);
  }
  const auto is_known = [&](ValueId id) { return known.contains(id); };
  // A result enters the new graph only if something needs it at run time; the others are freed after their last use.
  const auto keep = [&](ValueId id) {
    if (rewriter.has(id)) return;
    rewriter.set(id, rewriter.graph().add_constant(graph.value(id).name, known.at(id), graph.type(id).quantization));
  };

  std::vector<int> uses = count_uses(graph);
  for (const Node& node : graph.nodes()) {
    if (!std::ranges::all_of(node.inputs, is_known) || is_any<Check, Loop>(node.op)) {
      std::ranges::for_each(node.inputs, keep);
      rewriter.copy(node);
      continue;
    }
    std::vector<Array> inputs;
    for (const ValueId input : node.inputs) {
      inputs.push_back(known.at(input));
      if (--uses[input] == 0) known.erase(input);
    }
    known.emplace(node.output, evaluate(graph, node, inputs));
  }
  for (const Port& output : graph.outputs()) keep(output.value);
  return rewriter.finish();
}

}  // namespace convmill::graph
