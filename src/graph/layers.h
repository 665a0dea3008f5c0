#pragma once

#include <map>
#include <vector>

#include "graph/graph.h"

namespace convmill::graph {

/// A bool of one element, with the value that it must have.
struct Guard {
  ValueId condition;
  bool value;

  bool operator==(const Guard&) const = default;
};

/// Nodes that run as one kernel: a head, then elementwise nodes that each take the result before them, which nothing
/// else uses, and keep its shape. Only a Conv2d or an elementwise head is followed by others. After an elementwise head
/// there may be a second such branch, from the same tensors, which a later node joins with the first.
struct Layer {
  std::vector<Node> nodes;
  /// For a value that is a part of a larger tensor in memory, as a ChannelView is: the shape of that, which gives its
  /// strides.
  std::map<ValueId, Shape> lies_within;
  /// For a band of a layer: how many make up the whole.
  int64_t bands = 1;
  /// Nothing looks at the result unless these all hold, as in a branch of an If. Earlier layers make each condition,
  /// provided that the guards before it hold.
  std::vector<Guard> guards;
  /// Whether it cannot take turns with its neighbours, since it has guards, lies in a loop or writes a state.
  bool stands_alone = false;

  const Node& head() const { return nodes.front(); }
  ValueId output() const { return nodes.back().output; }
  /// The values that come from outside the layer, constants included, each once, in order of first use.
  std::vector<ValueId> inputs() const;
};

/// The layers from `first` to `last`, both included, run so many times over.
struct LayerLoop {
  size_t first, last;
  int64_t steps;
};

/// Some neighbouring channels of every pixel of another value. They start at the channel `first`, of `pitch`.
struct ChannelView {
  ValueId whole;
  int64_t first, pitch;

  bool operator==(const ChannelView&) const = default;
};

/// A graph, as kernels that run in order.
struct Layering {
  std::vector<Layer> layers;
  /// For each value, the value whose memory it shares; most often itself. A Reshape, or a Cast that only changes the
  /// scale, is free and is in no layer, unless the caller is owed a copy. No two ports share a home, and no output's
  /// home is a constant.
  std::vector<ValueId> homes;
  /// For a home that takes the memory of an earlier one, as a next state or a loop's next value does: that one.
  std::map<ValueId, ValueId> places;
  /// An inner loop comes before its outer one.
  std::vector<LayerLoop> loops;
  /// The homes that lie within another, which is no view itself. See `make_views`.
  std::map<ValueId, ChannelView> views;

  /// The first home to lie where this value does.
  ValueId place_of(ValueId id) const;
};

/// Fuses bias, residual, activation and other elementwise work into the node before it. The graph comes from
/// `optimize`, so each of its outputs is the result of a node of its own.
Layering group_layers(const Graph& graph);

}  // namespace convmill::graph
