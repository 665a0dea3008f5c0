#include "import/common/trace.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "graph/reference.h"

namespace convmill::importer {

ValueId Trace::placeholder(const graph::TensorType& type) {
  return *varying_.insert(graph_.add_placeholder(builder_.name(), type)).first;
}

void Trace::discard() const {
  graph_.remove_nodes(first_, [](const graph::Node& /*node*/) { return true; });
}

std::vector<graph::Node> Trace::remove_checks() const {
  return graph_.remove_nodes(first_, [](const graph::Node& node) { return graph::is_any<graph::Check>(node.op); });
}

void Trace::close() {
  for (const graph::Node& node : nodes())
    if (std::ranges::any_of(node.inputs, [&](ValueId input) { return varies(input); })) varying_.insert(node.output);
}

std::vector<ValueId> Trace::checks() const {
  std::vector<ValueId> results;
  for (const graph::Node& node : nodes())
    if (graph::is_any<graph::Check>(node.op) && varies(node.output)) results.push_back(node.output);
  return results;
}

void Trace::drop_varying() const {
  graph_.remove_nodes(first_, [&](const graph::Node& node) { return varies(node.output); });
}

Trace::Part Trace::extract(const std::vector<ValueId>& inputs, const std::vector<ValueId>& outputs,
                           const std::vector<ValueId>& also) const {
  Part part;
  std::map<ValueId, ValueId> images;
  for (const ValueId input : inputs) images[input] = part.graph.add_input(builder_.name(), graph_.type(input));
  const auto image_of = [&](ValueId id) {
    if (images.contains(id)) return images.at(id);
    const graph::Value& value = graph_.value(id);
    if (value.constant)
      return images[id] = part.graph.add_constant(value.name, *value.constant, value.type.quantization);
    part.captured.push_back(id);
    return images[id] = part.graph.add_input(value.name, value.type);
  };

  std::set<ValueId> open{outputs.begin(), outputs.end()};
  open.insert(also.begin(), also.end());
  std::vector<const graph::Node*> needed;
  while (!open.empty()) {
    const ValueId last = open.extract(std::prev(open.end())).value();
    const graph::Node* node = varies(last) ? graph_.producer(last) : nullptr;
    if (node == nullptr) continue;
    builder_.budget().spend(sizeof(graph::Node));
    needed.push_back(node);
    open.insert(node->inputs.begin(), node->inputs.end());
  }
  for (const graph::Node* node : std::views::reverse(needed)) {
    std::vector<ValueId> operands(node->inputs.size());
    std::ranges::transform(node->inputs, operands.begin(), image_of);
    images[node->output] = part.graph.add(node->name, node->op, operands, graph_.type(node->output));
  }
  for (const ValueId output : outputs) part.graph.add_output(builder_.name(), image_of(output));
  return part;
}

std::optional<Trace::Function> Trace::function_of(ValueId input, ValueId output) const {
  const graph::TensorType& type = graph_.type(output);
  if (element_count(type.shape) != 1 || is_float(type.dtype)) return std::nullopt;
  Part part = extract({input}, {output});
  const auto is_slow = [](const graph::Node& node) {
    return graph::is_any<graph::Conv2d, graph::Pool2d, graph::Loop, graph::Suppress>(node.op);
  };
  if (!part.captured.empty() || std::ranges::any_of(part.graph.nodes(), is_slow)) return std::nullopt;
  constexpr int64_t least_cost = 64;
  int64_t cost = 0;
  for (const graph::Node& node : part.graph.nodes()) cost += least_cost + part.graph.type(node.output).bytes();
  return [function = std::move(part.graph), cost, &budget = builder_.budget()](int64_t number) {
    budget.spend(cost);
    return graph::evaluate(function, {Array::of(DType::int32, {}, {static_cast<double>(number)})}).at(0).integer(0);
  };
}

std::span<const graph::Node> Trace::nodes() const {
  return {std::ranges::lower_bound(graph_.nodes(), first_, {}, &graph::Node::output), graph_.nodes().end()};
}

}  // namespace convmill::importer
