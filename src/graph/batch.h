#pragma once

#include "graph/graph.h"

namespace convmill::graph {

/// Given one model with a batch of 2 and of 3: whether each sample's outputs depend on that sample alone, and follow
/// each other in order. A batch may then run a sample at a time. The answer is no wherever that cannot be shown.
bool keeps_samples_apart(const Graph& two, const Graph& three);

}  // namespace convmill::graph
