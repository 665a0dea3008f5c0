#include "driver/verify.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "driver/precision.h"
#include "graph/checks.h"
#include "graph/reference.h"
#include "support/text.h"

namespace convmill {
namespace {

/// A number that passes the check as element `at` of an input, chosen by random bits.
int64_t passing_value(const graph::Check& check, DType dtype, int64_t at, int64_t bits) {
  int64_t least = check.least[at % std::ssize(check.least)], most = check.most[at % std::ssize(check.most)];
  if (!is_float(dtype)) {
    least = std::clamp(least, lowest(dtype), highest(dtype));
    most = std::min(most, highest(dtype));
  }
  return least + (bits & INT64_MAX) % std::max<int64_t>(most - least + 1, 1);
}

Shape position_of(int64_t flat, const Shape& shape) {
  Shape position = strides_of(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) position[axis] = flat / position[axis] % shape[axis];
  return position;
}

}  // namespace

bool quantizes_computed_floats(const graph::Graph& graph, const std::vector<graph::Node>& nodes) {
  bool computes_floats = false;
  return std::ranges::any_of(nodes, [&](const graph::Node& node) {
    const bool from_float = is_float(graph.type(node.inputs[0]).dtype);
    if (from_float && !is_float(graph.type(node.output).dtype)) return computes_floats;
    computes_floats |= from_float && !std::holds_alternative<graph::Reshape>(node.op) &&
                       !std::holds_alternative<graph::Transpose>(node.op);
    return false;
  });
}

std::vector<Array> random_inputs(const graph::Graph& graph, uint64_t seed) {
  std::mt19937_64 bits{seed};
  const std::map<graph::ValueId, graph::Check> checks = graph::checked_values(graph);
  std::vector<Array> inputs;
  for (const graph::Port& port : graph.caller_inputs()) {
    Array& input = inputs.emplace_back(graph.type(port.value).dtype, graph.type(port.value).shape);
    for (int64_t at = 0, size = input.size(); at < size; ++at) {
      const auto drawn = static_cast<int64_t>(bits());
      if (checks.contains(port.value))
        input.set_real(at, static_cast<double>(passing_value(checks.at(port.value), input.dtype(), at, drawn)));
      else if (is_float(input.dtype()))
        input.set_real(at, std::ldexp(static_cast<double>(drawn), -63));
      else
        input.set_integer(at, input.dtype() == DType::boolean ? drawn & 1 : drawn);
    }
  }
  return inputs;
}

std::optional<std::string> difference(const Array& got, const Array& expected, int64_t steps, double share) {
  const int64_t size = expected.size();
  double largest = 0;
  for (int64_t at = 0; at < size; ++at)
    if (std::isfinite(expected.real(at))) largest = std::max(largest, std::abs(expected.real(at)));
  const double allowed = is_float(expected.dtype()) ? share * largest : static_cast<double>(steps);
  int64_t wrong = 0, first = 0;
  for (int64_t at = size; at-- > 0;) {
    const double a = got.real(at), b = expected.real(at);
    if (a == b || std::abs(a - b) <= allowed || (std::isnan(a) && std::isnan(b))) continue;
    ++wrong;
    first = at;
  }
  if (wrong == 0) return {};
  return fmt::format("{} of {} values differ; the first, at {}, is {:.9g} and should be {:.9g}", wrong, size,
                     to_string(position_of(first, expected.shape())), got.real(first), expected.real(first));
}

std::optional<Array> elements_of(const Compilation& compilation, graph::ValueId id,
                                 const std::map<graph::ValueId, Array>& known) {
  const graph::Graph& graph = compilation.optimized;
  const graph::ValueId home = compilation.layering.homes[id];
  const Shape& shape = graph.type(id).shape;
  if (graph.value(id).constant) return graph.value(id).constant;
  if (known.contains(home)) return known.at(home).reshaped(shape);
  const graph::Node* maker = graph.producer(home);
  if (maker == nullptr || !graph::is_any<graph::Concat, graph::Gather>(maker->op)) return {};
  std::vector<Array> parts;
  for (const graph::ValueId part : maker->inputs) {
    std::optional<Array> elements = elements_of(compilation, part, known);
    if (!elements) return {};
    parts.push_back(*std::move(elements));
  }
  return graph::evaluate(graph, *maker, parts).reshaped(shape);
}

std::vector<Array> expected_layers(const Compilation& compilation, const std::vector<Array>& inputs,
                                   const std::vector<Array>& trace) {
  const graph::Graph& graph = compilation.optimized;
  const std::vector<graph::Layer>& layers = compilation.layering.layers;
  const std::vector<graph::ValueId>& homes = compilation.layering.homes;
  std::map<graph::ValueId, Array> known;
  for (size_t k = 0; k < inputs.size(); ++k) known.emplace(homes[graph.inputs()[k].value], inputs[k]);
  for (size_t k = 0; k < graph.roles.states.size(); ++k) known.emplace(graph.state(k), graph.roles.states[k]);
  const auto elements = [&](graph::ValueId id) { return elements_of(compilation, id, known).value(); };
  std::vector<Array> expected;
  for (size_t k = 0; k < layers.size(); ++k) {
    // A trace has only the last step of a loop, so it cannot show what is copied from earlier ones.
    const auto fails = [&](const graph::Guard& guard) {
      return (elements(guard.condition).integer(0) != 0) != guard.value;
    };
    if (graph::is_any<graph::Copy, graph::Stack>(layers[k].head().op) || std::ranges::any_of(layers[k].guards, fails)) {
      expected.push_back(known.emplace(layers[k].output(), trace[k]).first->second);
      continue;
    }
    for (const graph::Node& node : layers[k].nodes) {
      std::vector<Array> operands;
      std::ranges::transform(node.inputs, std::back_inserter(operands), elements);
      known.emplace(node.output, graph::evaluate(graph, node, operands));
    }
    expected.push_back(std::exchange(known.at(layers[k].output()), trace[k]));
  }
  return expected;
}

std::optional<std::string> first_difference(const Compilation& compilation, const std::vector<Array>& inputs,
                                            const std::vector<Array>& trace) {
  const graph::Graph& graph = compilation.optimized;
  const std::vector<graph::Layer>& layers = compilation.layering.layers;
  const Tolerance tolerance = tolerance_of(compilation.precision);
  const std::vector<Array> expected = expected_layers(compilation, inputs, trace);
  for (size_t k = 0; k < layers.size(); ++k) {
    if (const auto found = difference(trace[k], expected[k], quantizes_computed_floats(graph, layers[k].nodes) ? 1 : 0,
                                      tolerance.of_layer))
      return fmt::format("layer {} ({}): {}", k, printable(layers[k].head().name), *found);
  }
  if (quantizes_computed_floats(graph, graph.nodes())) return {};
  const std::vector<Array> outputs = graph::evaluate(compilation.imported, inputs);
  for (size_t k = 0; k < graph.caller_outputs().size(); ++k) {
    if (const auto found = difference(trace[layers.size() + k], outputs[k], 0, tolerance.of_model))
      return fmt::format("output {} ({}), though no layer on its own: {}", k, printable(graph.outputs()[k].name),
                         *found);
  }
  return {};
}

}  // namespace convmill
