#pragma once

#include <map>
#include <vector>

#include "graph/graph.h"

namespace convmill::graph {

/// Nodes that run as one kernel: a head, then elementwise nodes that each take the result before them, which nothing
/// else uses, and keep its shape. Only a Conv2d or an elementwise head is followed by others.
struct Layer {
  std::vector<Node> nodes;
  /// For a value that is the first corner of a larger tensor in memory: the shape of that.
  std::map<ValueId, Shape> lies_within;

  const Node& head() const { return nodes.front(); }
  ValueId output() const { return nodes.back().output; }
  /// The values that come from outside the layer, constants included, each once, in order of first use.
  std::vector<ValueId> inputs() const;
};

/// A graph, as kernels that run in order.
struct Layering {
  std::vector<Layer> layers;
  /// For each value, the value whose memory it shares; most often itself. A Reshape, or a Cast that only changes the
  /// scale, is free and is in no layer, unless the caller is owed a copy. No two ports share a home, and no output's
  /// home is a constant.
  std::vector<ValueId> homes;
};

/// Fuses bias, residual, activation and other elementwise work into the node before it. The graph comes from
/// `optimize`, so each of its outputs is the result of a node of its own.
Layering group_layers(const Graph& graph);

}  // namespace convmill::graph
