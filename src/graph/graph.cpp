#include "graph/graph.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "graph/infer.h"
#include "graph/strided.h"

namespace convmill::graph {
namespace {

void check_channels(std::string_view where, const Quantization& quantization, const Shape& shape) {
  const int axis = quantization.axis;
  if (axis < 0 || axis >= std::ssize(shape))
    throw ModelError{where, "the scales lie along axis {}, but the tensor has rank {}", axis, shape.size()};
  for (const int64_t count : {std::ssize(quantization.scales), std::ssize(quantization.zero_points)}) {
    if (count != 1 && count != shape[axis])
      throw ModelError{where, "there are {} scales or zero points for {} channels", count, shape[axis]};
  }
}

void check_quantization(std::string_view where, const Quantization& quantization, const TensorType& type) {
  if (is_float(type.dtype) || type.dtype == DType::boolean)
    throw ModelError{where, "a tensor of {} cannot be quantised", name_of(type.dtype)};
  if (quantization.scales.empty() || quantization.zero_points.empty())
    throw ModelError{where, "a quantised tensor needs a scale and a zero point"};
  if (quantization.per_channel()) check_channels(where, quantization, type.shape);
  for (const float scale : quantization.scales) {
    if (!std::isfinite(scale) || scale <= 0) throw ModelError{where, "the scale {} is not positive and finite", scale};
  }
  for (const int32_t zero : quantization.zero_points) {
    if (zero < lowest(type.dtype) || zero > highest(type.dtype))
      throw ModelError{where, "the zero point {} is outside the range of {}", zero, name_of(type.dtype)};
  }
}

/// The type, checked. An axis that means nothing becomes 0, so that equal types compare equal.
TensorType checked(std::string_view name, TensorType type, int64_t least_extent = 1) {
  const std::string where = printable(name);
  check_shape(where, type.shape, type.dtype, least_extent);
  if (type.quantization) {
    check_quantization(where, *type.quantization, type);
    if (!type.per_channel()) type.quantization->axis = 0;
  }
  return type;
}

TensorType checked_result(const Candidate& node, TensorType type) {
  try {
    return checked(node.name, std::move(type));
  } catch (const ModelError& error) {
    throw ModelError{error.where(), "{}: {}", name_of(node.op), error.message()};
  }
}

void check_inputs(const Candidate& node) {
  const size_t count = node.inputs.size();
  if (is_any<Conv2d, Unfold>(node.op)) {
    const size_t least = is_any<Conv2d>(node.op) ? 2 : 1;
    node.require(count == least || count == least + 1, "there are {} inputs, but it takes {} or {}", count, least,
                 least + 1);
  } else if (is_any<Concat, Loop>(node.op)) {
    node.require(count > 0, "there are no inputs");
  } else {
    const size_t wanted = is_any<Rescale, Select, Scatter>(node.op)                                 ? 3
                          : is_any<Binary, Compare, Take, Suppress, Assign, Stack, Append>(node.op) ? 2
                                                                                                    : 1;
    node.require(count == wanted, "there are {} inputs, but it takes {}", count, wanted);
  }
  for (const Value* input : node.inputs)
    node.require(element_count(input->type.shape) > 0, "the input {} is empty", to_string(input->type));
}

void check_port(std::string_view name, const TensorType& type) {
  check_shape(printable(name), type.shape, type.dtype);
  if (type.per_channel()) throw ModelError{printable(name), "an input or output cannot have a scale for each channel"};
}

ValueId append(std::vector<Value>& values, Value value) {
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size()) - 1;
}

}  // namespace

ValueId Graph::add_input(std::string name, TensorType type) {
  check_port(name, type);
  const ValueId id = append(values_, {name, checked(name, std::move(type))});
  inputs_.push_back({std::move(name), id});
  return id;
}

ValueId Graph::add_constant(std::string name, Array data, std::optional<Quantization> quantization) {
  TensorType type = checked(name, {{data.dtype(), std::move(quantization)}, data.shape()}, 0);
  return append(values_, {std::move(name), std::move(type), std::move(data)});
}

ValueId Graph::add(std::string name, Op op, std::vector<ValueId> inputs, std::optional<Element> element) {
  std::vector<const Value*> operands;
  operands.reserve(inputs.size());
  for (const ValueId input : inputs) operands.push_back(&value(input));
  const Candidate node{name, op, operands};
  check_inputs(node);
  const Shape shape = infer_shape(node);
  TensorType result = checked_result(node, {element ? *std::move(element) : default_element(node, shape), shape});
  check_elements(node, result);

  const ValueId id = append(values_, {name, std::move(result)});
  nodes_.push_back({std::move(name), std::move(op), std::move(inputs), id});
  return id;
}

void Graph::add_output(std::string name, ValueId value) {
  check_port(name, type(value));
  outputs_.push_back({std::move(name), value});
}

void Graph::add_state(ValueId input, const Array& initial, ValueId next) {
  const std::string name = value(input).name;
  if (type(next) != type(input))
    throw ModelError{printable(name), "the state is {}, but its next value {}", to_string(type(input)),
                     to_string(type(next))};
  const auto port = std::ranges::find(inputs_, input, &Port::value);
  std::rotate(port, port + 1, inputs_.end());
  roles.states.push_back(initial.reshaped(type(input).shape));
  add_output(name, next);
}

ValueId Graph::add_placeholder(std::string name, TensorType type) {
  check_port(name, type);
  return append(values_, {std::move(name), std::move(type)});
}

std::vector<Node> Graph::remove_nodes(ValueId first, const std::function<bool(const Node&)>& test) {
  const auto start = std::ranges::lower_bound(nodes_, first, {}, &Node::output);
  std::vector<Node> later{std::make_move_iterator(start), std::make_move_iterator(nodes_.end())}, removed;
  nodes_.erase(start, nodes_.end());
  for (Node& node : later) (test(node) ? removed : nodes_).push_back(std::move(node));
  return removed;
}

const Node* Graph::producer(ValueId id) const {
  const auto found = std::ranges::lower_bound(nodes_, id, {}, &Node::output);
  return found != nodes_.end() && found->output == id ? &*found : nullptr;
}

ValueId Graph::unshaped(ValueId id) const {
  for (const Node* node = producer(id); node != nullptr && is_any<Reshape>(node->op); node = producer(id))
    id = node->inputs[0];
  return id;
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.values().size());
  for (const Node& node : graph.nodes()) {
    for (const ValueId input : node.inputs) ++uses[input];
  }
  for (const Port& output : graph.outputs()) ++uses[output.value];
  return uses;
}

bool picks_channels(const Graph& graph, const Node& node) {
  const auto* gather = std::get_if<Gather>(&node.op);
  const Shape& shape = graph.type(node.inputs[0]).shape;
  if (gather == nullptr || shape.empty()) return false;
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    const std::vector<int64_t>& positions = gather->positions[axis];
    if (std::ssize(positions) != shape[axis] || (shape[axis] > 1 && common_step(positions) != 1)) return false;
  }
  return true;
}

Array zeros_of(const TensorType& type) {
  Array zeros{type.dtype, type.shape};
  for (int64_t at = 0, size = type.zero_point() != 0 ? zeros.size() : 0; at < size; ++at)
    zeros.set_integer(at, type.zero_point());
  return zeros;
}

std::vector<TensorType> result_types(const Loop& loop) {
  std::vector<TensorType> types;
  for (const Port& output : loop.body->outputs()) {
    Shape& shape = types.emplace_back(loop.body->type(output.value)).shape;
    if (types.size() > loop.carried) shape.insert(shape.begin(), loop.steps);
  }
  return types;
}

std::vector<ValueId> add_loop(Graph& graph, const std::string& name, const Loop& loop,
                              const std::vector<ValueId>& inputs) {
  const ValueId bytes = graph.add(name, loop, inputs);
  std::vector<ValueId> results;
  int64_t offset = 0;
  for (const TensorType& type : result_types(loop)) {
    results.push_back(graph.add(name, LoopResult{results.size(), offset, type.shape}, {bytes}, type));
    offset += type.bytes();
  }
  return results;
}

}  // namespace convmill::graph
