#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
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

/// What some of a graph's ports are for.
struct PortRoles {
  /// What each state holds after a reset. The last inputs are the states, and the last outputs their next values.
  std::vector<Array> states;
  /// For each output whose first extent depends on the data, the output that says how many of its rows are valid.
  std::map<size_t, size_t> row_counts;
};

/// A network with static shapes. Each addition is checked, so a graph is always well typed and
/// its nodes are in an order in which they can run. The `add` functions throw ModelError, naming what was being added.
class Graph {
 public:
  ValueId add_input(std::string name, TensorType type);
  ValueId add_constant(std::string name, Array data, std::optional<Quantization> quantization = {});
  /// Infers the result's shape. Its element type is `element` or, by default, that of the first input.
  ValueId add(std::string name, Op op, std::vector<ValueId> inputs, std::optional<Element> element = {});
  void add_output(std::string name, ValueId value);
  /// Makes an input a state, which holds `initial` after a reset and `next` after a call. No other output may follow.
  void add_state(ValueId input, const Array& initial, ValueId next);
  /// A value that nothing makes. It stands for an input of a loop's body, until the nodes that depend on it are
  /// removed.
  ValueId add_placeholder(std::string name, TensorType type);
  /// Takes out the nodes, from the one that makes `first` on, that pass the test. None that stays may use their
  /// results.
  std::vector<Node> remove_nodes(ValueId first, const std::function<bool(const Node&)>& test);

  const std::vector<Value>& values() const { return values_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  /// Those that are no states.
  std::span<const Port> caller_inputs() const { return std::span{inputs_}.first(inputs_.size() - roles.states.size()); }
  std::span<const Port> caller_outputs() const {
    return std::span{outputs_}.first(outputs_.size() - roles.states.size());
  }
  ValueId state(size_t k) const { return inputs_.at(caller_inputs().size() + k).value; }
  ValueId next_state(size_t k) const { return outputs_.at(caller_outputs().size() + k).value; }
  /// The node that makes a value, or null.
  const Node* producer(ValueId id) const;
  /// The first value of which this one is a Reshape, or itself.
  ValueId unshaped(ValueId id) const;

  /// References last until the next addition.
  const Value& value(ValueId id) const { return values_.at(id); }
  const TensorType& type(ValueId id) const { return value(id).type; }

  PortRoles roles;

 private:
  std::vector<Value> values_;
  std::vector<Node> nodes_;
  std::vector<Port> inputs_, outputs_;
};

/// For each value, how many times it occurs as a node's input or as an output of the graph.
std::vector<int> count_uses(const Graph& graph);

/// Whether the node is a Gather that changes nothing but the last axis.
bool picks_channels(const Graph& graph, const Node& node);

/// A tensor that holds real zeros.
Array zeros_of(const TensorType& type);

/// The type of each of a loop's results.
std::vector<TensorType> result_types(const Loop& loop);

/// Adds a Loop, and gives its results.
std::vector<ValueId> add_loop(Graph& graph, const std::string& name, const Loop& loop,
                              const std::vector<ValueId>& inputs);

}  // namespace convmill::graph
