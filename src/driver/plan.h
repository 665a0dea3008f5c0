#pragma once

#include "driver/compile.h"
#include "graph/arena.h"

namespace convmill {

/// How a graph's layers are to run, and where their tensors lie.
struct Plan {
  Dialect dialect;
  std::vector<graph::Chain> chains;
  /// For each layer, its loops or, in a chain, those of one band.
  std::vector<Scheduled> layers;
  graph::ArenaPlan arena;
  /// An upper bound, on the targets that give one.
  std::optional<int64_t> stack_bytes;
};

/// The plan that the options ask for. Throws ModelError, with the least size that can be had, if none is within their
/// limit on RAM. If none is sure to be within that on flash, it gives the smallest, which may yet fit once it is built.
Plan make_plan(const graph::Graph& graph, const graph::Layering& layering, const Target& target,
               const CompileOptions& options);

}  // namespace convmill
