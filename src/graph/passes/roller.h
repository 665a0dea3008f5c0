#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/passes/rewriter.h"

namespace convmill::graph {

/// Builds a Loop in which nodes of the old graph make their results part by part, along the first axis.
class Roller {
 public:
  Roller(const Graph& old, Rewriter& rewriter, std::string name, int64_t steps);

  Graph& body() { return body_; }
  /// The int32 that counts the steps, in the body.
  ValueId step() const { return step_; }
  /// A value of the old graph, in the body.
  ValueId whole(ValueId id);
  /// Says what one step's part of a value is.
  void set_part(ValueId id, ValueId part) { parts_[id] = part; }
  /// Adds a node, with this operator, on one step's part of its inputs. A convolution takes all of its weights.
  void add(const Node& node, const Op& op);
  /// Adds the loop to the new graph, where its results stand for these values.
  void finish(const std::vector<ValueId>& results);

 private:
  ValueId part_of(ValueId id);

  const Graph& old_;
  Rewriter& rewriter_;
  std::string name_;
  int64_t steps_;
  Graph body_;
  ValueId step_;
  std::vector<ValueId> inputs_;
  std::map<ValueId, ValueId> parts_;
};

/// The fewest equal parts of these images that each have at most so many bytes, or else one for each.
int64_t parts_within(const TensorType& images, int64_t bytes);

}  // namespace convmill::graph
