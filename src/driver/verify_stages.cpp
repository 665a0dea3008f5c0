#include "driver/verify_stages.h"

#include <fmt/core.h>

#include <algorithm>

#include "driver/precision.h"
#include "driver/verify.h"
#include "graph/optimize.h"
#include "graph/reference.h"
#include "graph/strided.h"
#include "ir/interpret.h"
#include "support/error.h"
#include "support/text.h"

namespace convmill {
namespace {

using Tensors = std::map<graph::ValueId, Array>;

/// A new tensor, filled with these bytes over and over.
Array filled_with(const graph::TensorType& type, std::string_view bytes) {
  Array array{type.dtype, type.shape};
  const std::span<char> room = array.elements<char>();
  for (size_t at = 0; at < room.size() && !bytes.empty(); at += bytes.size()) bytes.copy(&room[at], room.size() - at);
  return array;
}

/// A tensor of this shape with the same first corner. Where it is larger, the array's last elements repeat.
Array corner(const Array& array, const Shape& shape) {
  std::vector<std::vector<int64_t>> positions(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    for (int64_t at = 0; at < shape[axis]; ++at) positions[axis].push_back(std::min(at, array.shape()[axis] - 1));
  return graph::gathered(array, positions);
}

/// Whether the layer only says where values lie. The reference has no such notion.
bool only_places(const graph::Layer& layer) {
  return graph::is_any<graph::Copy, graph::Assign, graph::Stack, graph::Append>(layer.head().op);
}

Array reference_result(const graph::Graph& graph, const graph::Layer& layer, Tensors known) {
  for (const graph::Node& node : layer.nodes) {
    std::vector<Array> operands;
    for (const graph::ValueId id : node.inputs)
      operands.push_back(graph.value(id).constant ? *graph.value(id).constant : known.at(id));
    known.insert_or_assign(node.output, graph::evaluate(graph, node, operands));
  }
  return known.at(layer.output());
}

/// Runs one of a step's kernels, on copies of the operands.
Array interpreted(const ir::Kernel& kernel, const Step& step, const graph::Graph& graph, const graph::Layer& layer,
                  const Tensors& operands) {
  std::map<std::string, Array> arrays;
  for (const auto& [name, id] : step.values) {
    Array array = filled_with(graph.type(id), operands.contains(id) ? operands.at(id).bytes() : "");
    arrays.emplace(name, layer.lies_within.contains(id) ? corner(array, layer.lies_within.at(id)) : std::move(array));
  }
  ir::interpret(kernel.body, arrays);
  const graph::ValueId output = layer.output();
  const Array& out =
      arrays.at(std::ranges::find(step.values, output, [](const auto& each) { return each.second; })->first);
  return layer.lies_within.contains(output) ? corner(out, graph.type(output).shape) : out;
}

std::optional<std::string> wrong_stage_of(const Step& step, const graph::Graph& graph, const graph::Layer& layer,
                                          const Tensors& operands, double share) {
  const int64_t steps = quantizes_computed_floats(graph, layer.nodes) ? 1 : 0;
  const Array plain = interpreted(step.kernel.unscheduled(), step, graph, layer, operands);
  if (!only_places(layer) && !step.remarks.is_approximate)
    if (const auto found = difference(plain, reference_result(graph, layer, operands), steps, share))
      return "its plain loops differ from the reference: " + *found;
  std::optional<std::string> found;
  try {
    found = difference(interpreted(step.kernel, step, graph, layer, operands), plain, steps, share);
  } catch (const InternalError& fault) {
    found = fault.what();
  }
  if (!found) return {};
  return fmt::format("the schedule of the strategy '{}' differs from its plain loops: {}", step.strategy, *found);
}

std::optional<std::string> wrong_pass(const graph::Graph& model, const std::vector<Array>& inputs) {
  const graph::Graph optimized = graph::optimize(model);
  if (quantizes_computed_floats(optimized, optimized.nodes())) return {};
  const std::vector<Array> before = graph::evaluate(model, inputs), after = graph::evaluate(optimized, inputs);
  for (size_t k = 0; k < before.size(); ++k) {
    const Precision precision = size_of(before[k].dtype()) == 2 ? Precision::bfloat16 : Precision::float32;
    if (const auto found = difference(after[k], before[k], 0, tolerance_of(precision).of_model))
      return fmt::format("output {} ({}): the graph's passes change it: {}", k, printable(model.outputs()[k].name),
                         *found);
  }
  return {};
}

}  // namespace

std::optional<std::string> first_wrong_stage(const Compilation& compilation, const std::vector<Array>& inputs) {
  if (auto found = wrong_pass(compilation.imported, inputs)) return found;
  const graph::Graph& graph = compilation.optimized;
  const std::vector<graph::ValueId>& homes = compilation.layering.homes;
  const double share = tolerance_of(compilation.precision).of_layer;
  Tensors known;
  for (size_t k = 0; k < inputs.size(); ++k) known.emplace(homes[graph.inputs()[k].value], inputs[k]);
  // What a loop or a state would have left is zeros.
  const auto tensor = [&](graph::ValueId id, const graph::TensorType& type) {
    const std::optional<Array> elements = elements_of(compilation, id, known);
    return filled_with(type, elements ? elements->bytes() : "");
  };
  for (size_t k = 0; k < compilation.program.steps.size(); ++k) {
    const Step& step = compilation.program.steps[k];
    const graph::Layer& layer = compilation.layering.layers[k];
    Tensors operands;
    for (const graph::Node& node : layer.nodes)
      for (const graph::ValueId id : node.inputs) operands.emplace(id, tensor(id, graph.type(id)));
    std::optional<std::string> found;
    if (step.pace) {
      const graph::Band band = band_of(graph, layer, step.pace->rows);
      Tensors rows;
      for (const std::vector<graph::Read> reads = reads_of(graph, layer).value(); const graph::Read& read : reads) {
        const auto id = static_cast<graph::ValueId>(rows.size());
        rows.emplace(id, tensor(read.value, band.graph.type(id)));
      }
      found = wrong_stage_of(step, band.graph, band.layer, rows, share);
    } else {
      found = wrong_stage_of(step, graph, layer, operands, share);
    }
    if (found) return fmt::format("layer {} ({}): {}", k, printable(step.name), *found);
    if (!only_places(layer)) known.insert_or_assign(layer.output(), reference_result(graph, layer, operands));
  }
  return {};
}

}  // namespace convmill
