#include "import/common/builder.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>

#include "graph/print.h"
#include "graph/reference.h"
#include "import/common/refusal.h"

namespace convmill::importer {
namespace {

constexpr int64_t max_folded_elements = 4096;

/// Adds a node to `graph`. An error leaves out the graph's name for the operator, as `blame` gives the model's.
ValueId add_node(graph::Graph& graph, const std::string& name, const graph::Op& op, const std::vector<ValueId>& inputs,
                 const std::optional<graph::Element>& element) {
  try {
    return graph.add(name, op, inputs, element);
  } catch (const ModelError& error) {
    const std::string prefix = fmt::format("{}: ", graph::name_of(op));
    throw refusal("{}", error.message().substr(error.message().starts_with(prefix) ? prefix.size() : 0));
  }
}

}  // namespace

Builder::Builder(graph::Graph& graph, Budget& budget, std::string_view name)
    : graph_{graph}, budget_{budget}, name_{name} {
  budget_.spend(std::ssize(name));
}

ValueId Builder::add(const graph::Op& op, const std::vector<ValueId>& inputs,
                     const std::optional<graph::Element>& element) {
  return add_named(name_, op, inputs, element);
}

ValueId Builder::add_step(const graph::Op& op, const std::vector<ValueId>& inputs,
                          const std::optional<graph::Element>& element) {
  return add_named(fmt::format("{}/{}", name_, graph::name_of(op)), op, inputs, element);
}

ValueId Builder::add_constant(Array data, std::optional<graph::Quantization> quantization) {
  return pay_for(graph_.add_constant(name_, std::move(data), std::move(quantization)));
}

ValueId Builder::add_scalar(DType dtype, double value) {
  if (!is_float(dtype)) throw refusal("only floating-point data can be scaled, not {}", name_of(dtype));
  return add_number(dtype, value);
}

ValueId Builder::add_number(DType dtype, double value) {
  if (!is_float(dtype) &&
      !(value >= static_cast<double>(lowest(dtype)) && value < static_cast<double>(highest(dtype)) + 1))
    throw refusal("{} is out of the range of {}", value, name_of(dtype));
  return add_constant(Array::of(dtype, {}, {is_float(dtype) ? value : std::trunc(value)}));
}

ValueId Builder::reshape(ValueId value, const Shape& shape) {
  return shape == graph_.type(value).shape ? value : add_step(graph::Reshape{shape}, {value});
}

ValueId Builder::transpose(ValueId value, const std::vector<int>& axes) {
  return std::ranges::is_sorted(axes) ? value : add_step(graph::Transpose{axes}, {value});
}

ValueId Builder::reinterpret(ValueId value, const graph::Element& element) {
  if (dtype(value) != element.dtype)
    throw refusal("the data is {}, but must be {}", name_of(dtype(value)), name_of(element.dtype));
  return graph_.type(value).quantization == element.quantization ? value : add_step(graph::Cast{}, {value}, element);
}

/// What `fold` left alone, such as a dequantised constant, is computed here.
Array Builder::constant(ValueId value, std::string_view role) const {
  std::map<ValueId, const graph::Node*> needed;
  for (std::vector<ValueId> open{value}; !open.empty();) {
    const ValueId id = open.back();
    open.pop_back();
    if (is_constant(id) || needed.contains(id)) continue;
    const graph::Node* node = needed[id] = graph_.producer(id);
    if (node == nullptr || graph::is_any<graph::Conv2d, graph::Pool2d, graph::Loop, graph::Suppress>(node->op))
      throw refusal("{} must be a constant, but {} is known only at run time", role, quote(graph_.value(value).name))
          .hint("--params binds an input of the model to a constant, and --output cuts the model before this node");
    budget_.spend(sizeof(graph::Node));
    open.insert(open.end(), node->inputs.begin(), node->inputs.end());
  }
  std::map<ValueId, Array> known;
  const auto elements = [&](ValueId id) { return is_constant(id) ? *graph_.value(id).constant : known.at(id); };
  for (const auto& [id, node] : needed) {
    budget_.spend(graph_.type(id).bytes());
    std::vector<Array> operands;
    std::ranges::transform(node->inputs, std::back_inserter(operands), elements);
    known.emplace(id, graph::evaluate(graph_, *node, operands));
  }
  return elements(value);
}

double Builder::scalar(ValueId value, std::string_view role) const {
  const Array array = constant(value, role);
  if (array.size() != 1) throw refusal("{} must be one number, but has the shape {}", role, to_string(array.shape()));
  return (array.real(0) - graph_.type(value).zero_point()) * graph_.type(value).scale();
}

ValueId Builder::add_named(const std::string& name, const graph::Op& op, const std::vector<ValueId>& inputs,
                           const std::optional<graph::Element>& element) {
  if (const std::optional<ValueId> folded = fold(op, inputs, element)) return *folded;
  return pay_for(add_node(graph_, name, op, inputs, element));
}

std::optional<ValueId> Builder::fold(const graph::Op& op, const std::vector<ValueId>& inputs,
                                     const std::optional<graph::Element>& element) {
  if (inputs.empty() || graph::is_any<graph::Conv2d, graph::Pool2d, graph::Check, graph::Loop, graph::Suppress>(op))
    return std::nullopt;
  // Quantised weights, of any size, stay or become quantised constants: an integer kernel may yet take them.
  const bool converts = graph::is_any<graph::Convert>(op), quantizes = converts && element && element->quantization;
  if (converts && !quantizes && graph_.type(inputs[0]).quantization) return std::nullopt;
  // These share their input's elements, so they are free at any size.
  const bool free = graph::is_any<graph::Reshape>(op) ||
                    (graph::is_any<graph::Cast>(op) && element && element->dtype == dtype(inputs[0]));
  // These can multiply a constant's size, and computing them here makes the budget pay for that.
  const bool grows = graph::is_any<graph::Gather, graph::Concat>(op);
  const auto is_cheap = [&](const graph::TensorType& type) {
    return free || quantizes || grows || element_count(type.shape) <= max_folded_elements;
  };

  graph::Graph scratch;
  std::vector<ValueId> operands;
  for (const ValueId input : inputs) {
    const graph::Value& value = graph_.value(input);
    if (!value.constant || !is_cheap(value.type)) return std::nullopt;
    operands.push_back(scratch.add_constant(name_, *value.constant, value.type.quantization));
  }
  const ValueId output = add_node(scratch, name_, op, operands, element);
  const graph::TensorType& result = scratch.type(output);
  if (!is_cheap(result)) return std::nullopt;
  if (!free) budget_.spend(result.bytes());
  std::vector<Array> arrays;
  arrays.reserve(inputs.size());
  for (const ValueId input : inputs) arrays.push_back(constant(input, "an operand"));
  return add_constant(graph::evaluate(scratch, scratch.nodes().front(), arrays), result.quantization);
}

ValueId Builder::pay_for(ValueId value) {
  const graph::Value& added = graph_.value(value);
  const size_t channels = added.type.quantization ? added.type.quantization->scales.size() : 0;
  budget_.spend(
      static_cast<int64_t>(sizeof(graph::Value) + sizeof(graph::Node) + 2 * added.name.size() + 8 * channels));
  return value;
}

}  // namespace convmill::importer
