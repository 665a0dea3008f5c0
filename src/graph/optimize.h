#pragma once

#include "graph/graph.h"

namespace convmill::graph {

/// Runs every pass. The ports keep their order, names and types; integer results are unchanged.
Graph optimize(const Graph& graph);

/// Decides what an optimised graph keeps in place: its states, its loops' values and the windows of its 3-D layers. No
/// other pass may follow. A GPU takes large windows, and moves no rows in place. Unless `cache_bytes` is 0, a batch of
/// larger tensors goes a few samples at a time.
Graph place_in_memory(const Graph& graph, bool is_for_gpu, int64_t cache_bytes);

}  // namespace convmill::graph
