#include "graph/checks.h"

#include <algorithm>
#include <ranges>

namespace convmill::graph {

void join_checks(Graph& graph) {
  std::vector<ValueId> results;
  for (const Node& node : graph.nodes())
    if (is_any<Check>(node.op)) results.push_back(node.output);
  if (!results.empty()) graph.add("checks", Concat{}, results);
}

std::map<ValueId, Check> checked_values(const Graph& graph) {
  std::map<ValueId, Check> checks;
  const auto require = [&](ValueId id, const Check& check) {
    Check& both = checks.try_emplace(id, check).first->second;
    for (size_t k = 0; k < std::min(both.least.size(), check.least.size()); ++k) {
      both.least[k] = std::max(both.least[k], check.least[k]);
      both.most[k] = std::min(both.most[k], check.most[k]);
    }
  };
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (const auto* check = std::get_if<Check>(&node.op)) require(node.inputs[0], *check);
    if (checks.contains(node.output) && is_any<Reshape, Transpose, Gather, Concat, Cast>(node.op))
      for (const ValueId input : node.inputs) require(input, checks.at(node.output));
  }
  return checks;
}

}  // namespace convmill::graph
