#include "graph/passes/roller.h"

#include <memory>

namespace convmill::graph {

Roller::Roller(const Graph& old, Rewriter& rewriter, std::string name, int64_t steps)
    : old_{old},
      rewriter_{rewriter},
      name_{std::move(name)},
      steps_{steps},
      step_{body_.add_input(name_, {{DType::int32}, {}})},
      inputs_{rewriter.graph().add_constant(name_, Array{DType::int32, {}})} {}

ValueId Roller::whole(ValueId id) {
  const Value& value = old_.value(id);
  if (value.constant) return body_.add_constant(value.name, *value.constant, value.type.quantization);
  inputs_.push_back(rewriter_.get(id));
  return body_.add_input(value.name, value.type);
}

ValueId Roller::part_of(ValueId id) {
  if (parts_.contains(id)) return parts_.at(id);
  Shape shape = old_.type(id).shape;
  if (shape[0] == 1) return parts_[id] = whole(id);
  const std::string& name = old_.value(id).name;
  shape[0] /= steps_;
  const ValueId parts = body_.add(name, Reshape{{1, 1, steps_, element_count(shape)}}, {whole(id)});
  const ValueId index = body_.add(name, Reshape{{1, 1}}, {step_});
  return parts_[id] = body_.add(name, Reshape{shape}, {body_.add(name, Take{}, {parts, index})});
}

void Roller::add(const Node& node, const Op& op) {
  std::vector<ValueId> operands;
  operands.reserve(node.inputs.size());
  for (const ValueId input : node.inputs)
    operands.push_back(is_any<Conv2d>(op) && !operands.empty() ? whole(input) : part_of(input));
  parts_[node.output] = body_.add(node.name, op, operands, old_.type(node.output));
}

void Roller::finish(const std::vector<ValueId>& results) {
  for (const ValueId id : results) body_.add_output(name_, parts_.at(id));
  Graph& graph = rewriter_.graph();
  const std::vector<ValueId> stacks =
      add_loop(graph, name_, {.body = std::make_shared<Graph>(std::move(body_)), .steps = steps_}, inputs_);
  for (size_t k = 0; k < results.size(); ++k)
    rewriter_.set(results[k], graph.add(name_, Reshape{old_.type(results[k]).shape}, {stacks[k]}));
}

int64_t parts_within(const TensorType& images, int64_t bytes) {
  int64_t parts = 1;
  while (parts < images.shape[0] && (images.shape[0] % parts != 0 || images.bytes() / parts > bytes)) ++parts;
  return parts;
}

}  // namespace convmill::graph
