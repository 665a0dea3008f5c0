#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace convmill::graph {

/// Builds a new graph from an old one, and knows which new value stands for each old one.
class Rewriter {
 public:
  /// Starts with the old graph's inputs.
  explicit Rewriter(const Graph& old);
  /// Adds to another graph, in which these values stand for the old one's inputs.
  Rewriter(const Graph& old, Graph& into, const std::vector<ValueId>& inputs);
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;

  Graph& graph() { return new_; }
  bool has(ValueId old) const { return images_[old].has_value(); }
  /// A constant is copied when it is first asked for, so unused ones are dropped.
  ValueId get(ValueId old);
  void set(ValueId old, ValueId image) { images_[old] = image; }
  std::vector<ValueId> inputs_of(const Node& node);

  /// Adds a node with the name and element type of an old one, and makes it stand for that one.
  ValueId replace(const Node& node, Op op, std::vector<ValueId> inputs);
  ValueId copy(const Node& node) { return replace(node, node.op, inputs_of(node)); }
  /// The new graph, with the old one's outputs.
  Graph finish();

 private:
  const Graph& old_;
  Graph own_;
  Graph& new_;
  std::vector<std::optional<ValueId>> images_;
};

/// Adds the nodes of `part` to a graph in which these values stand for its inputs, and gives its outputs.
std::vector<ValueId> inlined(Graph& into, const Graph& part, const std::vector<ValueId>& inputs);

/// For each value, the node that uses it if that is its only use, and otherwise null.
std::vector<const Node*> sole_users(const Graph& graph);

/// For each value, the node that makes it, or null.
std::vector<const Node*> producers(const Graph& graph);

/// For each value, whether an operator on images comes before it. Those fix a layout, which others had best follow.
std::vector<bool> after_window(const Graph& graph);

}  // namespace convmill::graph
