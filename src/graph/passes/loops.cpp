#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <span>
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

/// The Take whose row a node multiplies by constants, pixel by pixel, if that has no more rows than the loop has steps.
const Node* row_source(const Graph& body, const Node& node, int64_t steps) {
  const auto* conv = std::get_if<Conv2d>(&node.op);
  const auto is_constant = [&](ValueId id) { return body.value(id).constant.has_value(); };
  if (conv == nullptr || conv->rows != Slide{} || conv->columns != Slide{} ||
      !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_constant))
    return nullptr;
  const Shape& filter = body.type(node.inputs[1]).shape;
  const Node* take = body.producer(body.unshaped(node.inputs[0]));
  if (filter[conv->filter_layout.h] * filter[conv->filter_layout.w] > 1 || take == nullptr || !is_any<Take>(take->op))
    return nullptr;
  const Shape& rows = body.type(take->inputs[0]).shape;
  return rows[2] <= steps && rows[3] % body.type(node.inputs[0]).shape[3] == 0 ? take : nullptr;
}

/// Gives the body without the products that are now made in `outer`, and adds those to the loop's `arguments`.
Graph hoist_products(const Graph& body, const Loop& loop, Graph& outer, std::vector<ValueId>& arguments) {
  std::map<ValueId, ValueId> sequences;
  for (size_t k = loop.carried + 1; k < arguments.size(); ++k) sequences[body.inputs()[k].value] = arguments[k];
  Rewriter rewriter{body};
  Graph& inner = rewriter.graph();
  for (const Node& node : body.nodes()) {
    const Node* take = row_source(body, node, loop.steps);
    if (take == nullptr || !sequences.contains(body.unshaped(take->inputs[0]))) {
      rewriter.copy(node);
      continue;
    }
    const TensorType& result = body.type(node.output);
    const int64_t depth = body.type(node.inputs[0]).shape[3];
    Shape rows = body.type(take->inputs[0]).shape;
    std::vector<ValueId> operands{outer.add(node.name, Reshape{{1, 1, element_count(rows) / depth, depth}},
                                            {sequences.at(body.unshaped(take->inputs[0]))})};
    for (const ValueId id : std::span{node.inputs}.subspan(1))
      operands.push_back(outer.add_constant(body.value(id).name, *body.value(id).constant, body.type(id).quantization));
    rows[3] = rows[3] / depth * result.shape[3];
    arguments.push_back(outer.add(node.name, Reshape{rows}, {outer.add(node.name, node.op, operands, result)}));
    const ValueId products = inner.add_input(node.name, {result, rows});
    rewriter.replace(node, Reshape{result.shape},
                     {inner.add(take->name, Take{}, {products, rewriter.get(take->inputs[1])})});
  }
  return separate_outputs(prune(rewriter.finish()));
}

/// The same loop with these of its results, each of which is then known by its node.
std::map<size_t, ValueId> add_optimized_loop(const Graph& graph, const Node& node, std::set<size_t> kept,
                                             Rewriter& rewriter) {
  Loop loop = std::get<Loop>(node.op);
  Graph body;
  std::vector<ValueId> arguments, inputs;
  for (const ValueId input : node.inputs) {
    const Value& value = graph.value(input);
    const bool is_bound = value.constant && inputs.size() > loop.carried;
    inputs.push_back(is_bound ? body.add_constant(value.name, *value.constant, value.type.quantization)
                              : body.add_input(value.name, value.type));
    if (!is_bound) arguments.push_back(rewriter.get(input));
  }
  for (size_t k = 0; k < loop.carried; ++k) kept.insert(k);
  const std::vector<ValueId> outputs = inlined(body, *loop.body, inputs);
  for (const size_t k : kept) body.add_output(node.name, outputs[k]);
  Graph& outer = rewriter.graph();
  loop.body = std::make_shared<Graph>(hoist_products(optimize(body), loop, outer, arguments));
  const std::vector<ValueId> results = add_loop(outer, node.name, loop, arguments);
  std::map<size_t, ValueId> by_output;
  for (const size_t k : kept) by_output.emplace(k, results[by_output.size()]);
  return by_output;
}

}  // namespace

Graph optimize_loops(const Graph& graph) {
  std::map<ValueId, std::set<size_t>> used;
  for (const Node& node : graph.nodes())
    if (const auto* part = std::get_if<LoopResult>(&node.op)) used[node.inputs[0]].insert(part->output);
  Rewriter rewriter{graph};
  std::map<ValueId, std::map<size_t, ValueId>> results;
  for (const Node& node : graph.nodes()) {
    if (is_any<Loop>(node.op))
      results[node.output] = add_optimized_loop(graph, node, used[node.output], rewriter);
    else if (const auto* part = std::get_if<LoopResult>(&node.op))
      rewriter.set(node.output, results.at(node.inputs[0]).at(part->output));
    else
      rewriter.copy(node);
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
