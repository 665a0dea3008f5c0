#include <algorithm>
#include <ranges>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/strided.h"
#include "support/overloaded.h"

namespace convmill::graph {
namespace {

bool is_identity(const Graph& graph, const Node& node) {
  if (graph.type(node.output) != graph.type(node.inputs[0])) return false;
  return std::visit(
      Overloaded{[](const Clamp& clamp) { return clamp.low == Clamp{}.low && clamp.high == Clamp{}.high; },
                 [](const Pool2d& pool) {
                   return pool.height * pool.width == 1 && pool.rows == Slide{} && pool.columns == Slide{};
                 },
                 [](const Gather& gather) {
                   return std::ranges::all_of(gather.positions,
                                              [](const auto& along) { return common_step(along) == 1; });
                 },
                 [](const Transpose& transpose) { return std::ranges::is_sorted(transpose.axes); },
                 [](const Cast&) { return true; }, [](const Concat&) { return true; },
                 [](const Convert&) { return true; }, [](const Mean&) { return true; }, [](const Pad&) { return true; },
                 [](const Reshape&) { return true; }, [](const auto&) { return false; }},
      node.op);
}

}  // namespace

Graph prune(const Graph& graph) {
  std::vector<bool> needed(graph.values().size());
  for (const Port& output : graph.outputs()) needed[output.value] = true;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (is_any<Check>(node.op)) needed[node.output] = true;
    if (!needed[node.output]) continue;
    for (const ValueId input : node.inputs) needed[input] = true;
  }

  Rewriter rewriter{graph};
  for (const Node& node : graph.nodes()) {
    if (!needed[node.output]) continue;
    if (is_identity(graph, node))
      rewriter.set(node.output, rewriter.get(node.inputs[0]));
    else
      rewriter.copy(node);
  }
  return rewriter.finish();
}

}  // namespace convmill::graph
