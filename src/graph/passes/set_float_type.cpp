#include <algorithm>
#include <map>
#include <optional>
#include <ranges>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"

namespace convmill::graph {
namespace {

bool adds_up(const Op& op) {
  if (const auto* pool = std::get_if<Pool2d>(&op)) return pool->kind == Pool2d::Kind::average;
  if (const auto* reduction = std::get_if<Reduction>(&op)) return reduction->kind == Reduction::Kind::sum;
  return is_any<Mean>(op);
}

bool is_binary(const Op& op, Binary::Kind kind) { return is_any<Binary>(op) && std::get<Binary>(op).kind == kind; }
bool squares(const Node& node) {
  return is_binary(node.op, Binary::Kind::multiply) && node.inputs[0] == node.inputs[1];
}
bool keeps_values(const Op& op) { return is_any<Reshape, Transpose, Gather, Convert>(op); }

/// For each value, whether its node must compute in float32. Norms reach the graph in pieces, so they are known by
/// their statistics: squares that are added up, a mean that is subtracted or squared, and whatever comes of those and
/// constants alone. A 32-bit integer counts as one too. A node that combines a statistic with other data is the last.
std::vector<bool> needs_float32(const Graph& graph) {
  const size_t count = graph.values().size();
  std::vector<bool> is_added_up(count), is_centre(count), is_statistic(count), needs(count);
  for (const Node& node : std::views::reverse(graph.nodes())) {
    const bool keeps = keeps_values(node.op);
    if (adds_up(node.op) || (keeps && is_added_up[node.output])) is_added_up[node.inputs[0]] = true;
    if (is_binary(node.op, Binary::Kind::subtract) || squares(node) || (keeps && is_centre[node.output]))
      is_centre[node.inputs.back()] = true;
  }
  const auto statistic = [&](ValueId id) -> bool { return is_statistic[id]; };
  const auto statistic_or_constant = [&](ValueId id) { return statistic(id) || graph.value(id).constant; };
  for (const Node& node : graph.nodes()) {
    const DType from = graph.type(node.inputs[0]).dtype;
    const bool starts = (squares(node) && is_added_up[node.output]) || (adds_up(node.op) && is_centre[node.output]) ||
                        (is_any<Cast>(node.op) && !is_float(from) && size_of(from) >= 4);
    const bool follows = (is_elementwise(node.op) || keeps_values(node.op) || adds_up(node.op)) &&
                         std::ranges::any_of(node.inputs, statistic);
    needs[node.output] = starts || follows;
    is_statistic[node.output] = starts || (follows && std::ranges::all_of(node.inputs, statistic_or_constant));
  }
  return needs;
}

/// Without a type, the floats that do not need float32 keep their own.
Graph with_float_type(const Graph& graph, std::optional<DType> dtype) {
  Rewriter rewriter{graph};
  Graph& result = rewriter.graph();
  std::map<std::pair<ValueId, DType>, ValueId> conversions;
  const auto as = [&](ValueId value, DType wanted) {
    const DType own = result.type(value).dtype;
    if (own == wanted || !is_float(own) || own == DType::float64) return value;
    const auto [entry, is_new] = conversions.try_emplace({value, wanted});
    if (is_new) entry->second = result.add(result.value(value).name, Convert{}, {value}, Element{wanted});
    return entry->second;
  };
  const std::vector<bool> is_wide = needs_float32(graph);
  for (const Node& node : graph.nodes()) {
    const auto type_for = [&](ValueId old) {
      if (is_any<Loop, LoopResult>(node.op)) return graph.type(old).dtype;  // as its body's ports keep theirs
      return is_wide[node.output] ? DType::float32 : dtype.value_or(graph.type(old).dtype);
    };
    std::vector<ValueId> inputs = rewriter.inputs_of(node);
    Element element = graph.type(node.output);
    // Conversions take any float, and there is no cause to round an input before it is quantised.
    if (!is_any<Convert>(node.op))
      for (size_t k = 0; k < inputs.size(); ++k) inputs[k] = as(inputs[k], type_for(node.inputs[k]));
    const bool stays = !is_float(element.dtype) || (element.dtype == DType::float64 && !is_any<Convert>(node.op));
    if (!stays) element.dtype = type_for(node.output);
    Op op = node.op;
    if (auto* loop = std::get_if<Loop>(&op))
      loop->body = std::make_shared<Graph>(dtype ? set_float_type(*loop->body, *dtype) : widen_statistics(*loop->body));
    rewriter.set(node.output, result.add(node.name, std::move(op), std::move(inputs), element));
  }
  for (const Port& output : graph.outputs())
    result.add_output(output.name, as(rewriter.get(output.value), graph.type(output.value).dtype));
  return std::move(result);
}

}  // namespace

Graph set_float_type(const Graph& graph, DType dtype) {
  return separate_outputs(fold_constants(prune(with_float_type(graph, dtype))));
}

Graph widen_statistics(Graph graph) {
  const auto is_narrow = [](const Value& value) {
    return is_float(value.type.dtype) && size_of(value.type.dtype) == 2;
  };
  if (std::ranges::none_of(graph.values(), is_narrow)) return graph;
  return with_float_type(graph, std::nullopt);
}

}  // namespace convmill::graph
