#include "import/tflite/variables.h"

#include "graph/passes/rewriter.h"
#include "import/common/refusal.h"

namespace convmill::importer::tflite {
namespace {

graph::Graph with_constants(const graph::Graph& old, const std::map<ValueId, Array>& constants) {
  graph::Graph result;
  result.roles = old.roles;
  std::vector<ValueId> inputs;
  for (const auto& [name, value] : old.inputs())
    inputs.push_back(constants.contains(value)
                         ? result.add_constant(name, constants.at(value), old.type(value).quantization)
                         : result.add_input(name, old.type(value)));
  const std::vector<ValueId> outputs = graph::inlined(result, old, inputs);
  for (size_t k = 0; k < outputs.size(); ++k) result.add_output(old.outputs()[k].name, outputs[k]);
  return result;
}

}  // namespace

ValueId Variables::read(Builder& builder, const std::string& name, graph::TensorType type) {
  Variable& variable = variables_[name];
  if (variable.value) return builder.reinterpret(*variable.value, type);
  if (variable.initial) type.shape = variable.initial->shape();
  check_shape("", type.shape, type.dtype);
  builder.budget().spend(type.bytes() + std::ssize(name));
  if (!variable.initial) variable.initial = graph::zeros_of(type);
  if (mode_ == Mode::initializes || variable.initial->dtype() != type.dtype)
    return builder.reinterpret(builder.add_constant(*variable.initial), type);
  return *(variable.value = variable.state = builder.graph().add_input(name, type));
}

/// The stored numbers are copied, whatever their scales.
void Variables::assign(Builder& builder, const std::string& name, ValueId value) {
  if (mode_ == Mode::fails) throw refusal("a variable cannot change in a branch that depends on the data");
  Variable& variable = variables_[name];
  builder.budget().spend(std::ssize(name));
  if (mode_ == Mode::initializes) {
    if (variable.value) throw refusal("the variable {} is initialised after its first use", quote(name));
    variable.initial = builder.constant(value, "a variable's first value");
    return;
  }
  if (variable.state && builder.shape(value) != builder.shape(*variable.state))
    throw refusal("the variable {} changes its shape from {} to {}", quote(name),
                  to_string(builder.shape(*variable.state)), to_string(builder.shape(value)));
  variable.value = variable.state ? builder.reinterpret(value, builder.type(*variable.state)) : value;
}

graph::Graph Variables::with_states(graph::Graph graph) const {
  std::map<ValueId, Array> constants;
  for (const auto& [name, variable] : variables_) {
    if (!variable.state || !variable.initial || !variable.value) continue;
    if (variable.value == variable.state)
      constants.emplace(*variable.state, *variable.initial);
    else
      graph.add_state(*variable.state, *variable.initial, *variable.value);
  }
  return constants.empty() ? std::move(graph) : with_constants(graph, constants);
}

}  // namespace convmill::importer::tflite
