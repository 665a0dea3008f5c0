#include "import/common/outputs.h"

#include <algorithm>
#include <set>

#include "import/common/refusal.h"
#include "support/text.h"

namespace convmill::importer {
namespace {

void check_named(std::string_view option, const std::string& name, std::span<const std::string> all) {
  if (std::ranges::count(all, name) > 0) return;
  ModelError error = refusal("{} names {}, which is not a tensor of the model", option, quote(name));
  if (const std::optional<std::string> near = nearest_word(name, all))
    throw std::move(error).hint("did you mean {}?", quote(*near));
  throw std::move(error);
}

}  // namespace

std::vector<std::string> wanted_tensors(const std::vector<std::string>& own, std::span<const std::string> all,
                                        const ImportOptions& options) {
  std::vector<std::string> wanted = options.outputs;
  for (const std::string& name : wanted) check_named("--output", name, all);
  for (const std::string& name : own)
    if (options.outputs.empty() && std::ranges::count(options.states, name, &StatePorts::output) == 0)
      wanted.push_back(name);
  for (const StatePorts& state : options.states) {
    check_named("--state", state.output, all);
    wanted.push_back(state.output);
  }
  return wanted;
}

void add_outputs(graph::Graph& graph, Budget& budget, std::span<const graph::Port> wanted, const ImportOptions& options,
                 const VaryingRows& rows) {
  const size_t own = wanted.size() - options.states.size();
  for (const graph::Port& port : wanted.first(own))
    blame("output " + quote(port.name), [&] { graph.add_output(port.name, port.value); });
  std::map<ValueId, size_t> count_ports;
  for (size_t k = 0; k < own; ++k) {
    const auto count = blame("output " + quote(wanted[k].name), [&] { return rows.count_of(wanted[k].value); });
    if (!count) continue;
    const auto [port, is_new] = count_ports.try_emplace(*count, graph.outputs().size());
    if (is_new) graph.add_output(wanted[k].name + "_rows", *count);
    graph.roles.row_counts[k] = port->second;
  }
  for (size_t k = 0; k < options.states.size(); ++k) {
    const std::string& name = options.states[k].input;
    blame("--state " + quote(wanted[own + k].name + '=' + name), [&] {
      const auto inputs = graph.caller_inputs();
      const auto input = std::ranges::find(inputs, name, &graph::Port::name);
      if (input == inputs.end()) throw refusal("that input is bound to a constant or another output already");
      if (rows.varies(wanted[own + k].value)) throw refusal("the output's length depends on the data");
      const graph::TensorType type = graph.type(input->value);
      budget.spend(type.bytes());
      Builder builder{graph, budget, name};
      graph.add_state(input->value, graph::zeros_of(type), as_state(builder, wanted[own + k].value, type));
    });
  }
}

ValueId as_state(Builder& builder, ValueId value, const graph::TensorType& state) {
  const graph::TensorType own = builder.type(value);
  if (own.dtype != state.dtype || element_count(own.shape) != element_count(state.shape))
    throw refusal("the state is {}, but its next value {}", to_string(state), to_string(own));
  value = builder.reshape(value, state.shape);
  if (own.quantization && state.quantization && own.quantization != state.quantization)
    return builder.add_step(graph::Convert{}, {value}, state);
  return builder.reinterpret(value, state);
}

}  // namespace convmill::importer
