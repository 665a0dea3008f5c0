#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <memory>
#include <variant>
#include <vector>

#include "graph/optimize.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/print.h"

namespace convmill::graph {
namespace {

/// The loop's nodes, and its results in order. It counts its steps as one more carried value, which is the last, so
/// that the Assign of that one spans the others.
std::vector<ValueId> add_flat_loop(Graph& graph, const Node& node, const Loop& loop, std::vector<ValueId> inputs) {
  const auto add = [&](const Op& op, const std::vector<ValueId>& operands) {
    return graph.add(fmt::format("{}/{}", node.name, name_of(op)), op, operands);
  };
  std::vector<ValueId> places(loop.carried + 1), results;
  for (size_t k = places.size(); k-- > 0;) places[k] = add(Copy{}, {inputs[k]});
  for (size_t k = 0; k < places.size(); ++k) inputs[k] = add(Copy{}, {places[k]});
  for (const ValueId output : inlined(graph, flatten_loops(*loop.body), inputs)) {
    const size_t k = results.size();
    results.push_back(k < loop.carried ? add(Assign{}, {output, places[k + 1]})
                                       : add(Stack{loop.steps}, {output, inputs[0]}));
  }
  const ValueId one = graph.add_constant(node.name, Array::of(DType::int32, {}, {1}));
  add(Assign{loop.steps}, {add(Binary{}, {inputs[0], one}), places[0]});
  return results;
}

}  // namespace

Graph optimize_loops(const Graph& graph) {
  Rewriter rewriter{graph};
  for (const Node& node : graph.nodes()) {
    const auto* loop = std::get_if<Loop>(&node.op);
    if (loop == nullptr) {
      rewriter.copy(node);
      continue;
    }
    Graph body;
    std::vector<ValueId> inputs, arguments;
    for (const ValueId input : node.inputs) {
      const Value& value = graph.value(input);
      const bool is_bound = value.constant && arguments.size() > loop->carried;
      arguments.push_back(is_bound ? body.add_constant(value.name, *value.constant, value.type.quantization)
                                   : body.add_input(value.name, value.type));
      if (!is_bound) inputs.push_back(rewriter.get(input));
    }
    for (const ValueId output : inlined(body, *loop->body, arguments)) body.add_output(node.name, output);
    rewriter.replace(node, Loop{std::make_shared<Graph>(optimize(body)), loop->steps, loop->carried}, inputs);
  }
  return rewriter.finish();
}

Graph flatten_loops(const Graph& graph) {
  if (std::ranges::none_of(graph.nodes(), is_any<Loop>, &Node::op)) return graph;
  Rewriter rewriter{graph};
  std::map<ValueId, std::vector<ValueId>> results;
  for (const Node& node : graph.nodes()) {
    if (const auto* loop = std::get_if<Loop>(&node.op))
      results[node.output] = add_flat_loop(rewriter.graph(), node, *loop, rewriter.inputs_of(node));
    else if (const auto* part = std::get_if<LoopResult>(&node.op))
      rewriter.replace(node, Reshape{part->shape}, {results.at(node.inputs[0]).at(part->output)});
    else
      rewriter.copy(node);
  }
  return rewriter.finish();
}

}  // namespace convmill::graph
