#pragma once

#include <map>

#include "graph/graph.h"

/// What the driver must know of a graph's Check nodes.
namespace convmill::graph {

/// Adds a last node that joins the results of all Checks, if there are any. A run that cannot stop, as on a GPU, then
/// leaves them in memory when it ends. `prune` would drop that node, so this comes after every pass.
void join_checks(Graph& graph);

/// For each value that reaches a Check unchanged but for its shape or type, that Check.
std::map<ValueId, Check> checked_values(const Graph& graph);

}  // namespace convmill::graph
