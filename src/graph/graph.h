#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/ops.h"
#include "graph/type.h"
#include "support/array.h"

namespace convmill::graph {

/// An index into a graph's values.
using ValueId = int;

/// A tensor: an input, a constant or the result of one node.
struct Value {
  std::string name;
  TensorType type;
  std::optional<Array> constant;
};

struct Node {
  /// The model's own name for the node, or its position in the file. Any bytes may occur in it.
  std::string name;
  Op op;
  std::vector<ValueId> inputs;
  ValueId output = 0;
};

/// One of a model's inputs or outputs, under the name that the model gives it.
struct Port {
  std::string name;
  ValueId value = 0;
};

/// A network with static shapes. It can only grow, and each addition is checked, so a graph is always well typed and
/// its nodes are in an order in which they can run. The `add` functions throw ModelError, naming what was being added.
class Graph {
 public:
  ValueId add_input(std::string name, TensorType type);
  ValueId add_constant(std::string name, Array data, std::optional<Quantization> quantization = {});
  /// Infers the result's shape. Its element type is `element` or, by default, that of the first input.
  ValueId add(std::string name, Op op, std::vector<ValueId> inputs, std::optional<Element> element = {});
  void add_output(std::string name, ValueId value);

  const std::vector<Value>& values() const { return values_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }

  /// References last until the next addition.
  const Value& value(ValueId id) const { return values_.at(id); }
  const TensorType& type(ValueId id) const { return value(id).type; }

 private:
  std::vector<Value> values_;
  std::vector<Node> nodes_;
  std::vector<Port> inputs_, outputs_;
};

/// For each value, how many times it occurs as a node's input or as an output of the graph.
std::vector<int> count_uses(const Graph& graph);

}  // namespace convmill::graph
