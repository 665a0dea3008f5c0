#pragma once

#include <map>
#include <vector>

#include "graph/chain.h"

namespace convmill::graph {

struct ArenaRequest {
  /// For each layer, the working memory that it needs while it runs.
  std::vector<int64_t> scratch_bytes;
  int64_t alignment = 16;
  /// Whether the model's inputs and outputs lie in the arena too.
  bool holds_ports = false;
  std::vector<Chain> chains;
};

struct ArenaPlan {
  int64_t bytes = 0;
  /// The offset of each place (see Layering) that lies in the arena.
  std::map<ValueId, int64_t> offsets;
  std::vector<int64_t> scratch_offsets;
  /// The offset of each ring, chain by chain.
  std::vector<std::vector<int64_t>> ring_offsets;
  /// The most that is live at once, which no plan could go below.
  int64_t live_bytes = 0;
};

/// Memory that is live from the layer `first` to the layer `last`, both included.
struct Lifetime {
  int64_t bytes, first, last;
};

/// That of each place which lies whole in the arena.
std::map<ValueId, Lifetime> lifetimes(const Graph& graph, const Layering& layering, const ArenaRequest& request);

/// The most that a chain's result can overlap an input that it trails.
int64_t shared_bytes(int64_t result_bytes, int64_t input_bytes, int64_t lead);

/// Gives aligned offsets such that nothing overlaps anything else that is live during the same layer, except
/// that a chain's result may trail its inputs.
ArenaPlan plan_arena(const Graph& graph, const Layering& layering, const ArenaRequest& request);

/// The offset of each state in the block of them all, and then the size of that.
std::vector<int64_t> state_offsets(const Graph& graph, int64_t alignment);

}  // namespace convmill::graph
