#pragma once

#include "graph/graph.h"

namespace convmill::graph {

/// Runs every pass. The ports keep their order, names and types; integer results are unchanged.
Graph optimize(const Graph& graph);

}  // namespace convmill::graph
