#pragma once

#include <map>
#include <vector>

#include "graph/layers.h"

namespace convmill::graph {

struct ArenaRequest {
  /// For each layer, the working memory that it needs while it runs.
  std::vector<int64_t> scratch_bytes;
  int64_t alignment = 16;
  /// Whether the model's inputs and outputs lie in the arena too.
  bool holds_ports = false;
};

struct ArenaPlan {
  int64_t bytes = 0;
  /// The offset of each home (see Layering) that lies in the arena.
  std::map<ValueId, int64_t> offsets;
  std::vector<int64_t> scratch_offsets;
};

/// Gives aligned offsets such that nothing overlaps anything else that is live during the same layer.
ArenaPlan plan_arena(const Graph& graph, const Layering& layering, const ArenaRequest& request);

}  // namespace convmill::graph
