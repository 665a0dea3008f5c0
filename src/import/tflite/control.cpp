#include "import/tflite/control.h"

namespace convmill::importer::tflite {
namespace {

/// An empty constant: a handle, or what an operator without results gives.
ValueId nothing(Operator& op) { return op.add_constant(Array{DType::boolean, {0}}); }

Values inputs_from(const Operator& op, size_t first) {
  Values values;
  for (size_t k = first; k < op.inputs.size(); ++k) values.push_back(op.any_input(k));
  return values;
}

/// The operator's results, from those of a subgraph.
Values declared_results(Operator& op, Values results) {
  if (std::ssize(results) != op.output_count)
    throw refusal("it has {} outputs, but its subgraph {}", op.output_count, results.size());
  for (int64_t k = 0; k < op.output_count; ++k) results[k] = as_declared(op, results[k], op.output(k));
  return results;
}

const std::string& variable_of(const Operator& op) {
  const auto found = op.model.handles.find(op.any_input(0));
  if (found == op.model.handles.end()) throw refusal("input 0 must be the result of a VAR_HANDLE");
  return found->second;
}

}  // namespace

/// A body that assigns to a variable is unrolled.
ValueId while_loop(Operator& op) {
  const auto& options = options_of<schema::WhileOptions>(op);
  const auto condition = [&](const Values& values) {
    const Values results = op.call(options.condition(), values);
    if (results.size() != 1) throw refusal("its condition gives {} results", results.size());
    return results[0];
  };
  const Values initial = declared_results(op, inputs_from(op, 0));
  const bool starts = op.scalar(condition(initial), "the loop's condition") != 0;
  return op.first_of(repeat(op, starts ? INT64_MAX : 0, initial, [&](const LoopStep& step) {
                       return op.model.variables.in_mode(
                           step.is_unrolled ? Variables::Mode::updates : Variables::Mode::fails, [&] {
                             const Values next = declared_results(op, op.call(options.body(), step.carried));
                             return LoopValues{.carried = next, .goes_on = condition(next)};
                           });
                     }).carried);
}

ValueId if_then(Operator& op) {
  const auto& options = options_of<schema::IfOptions>(op);
  const auto side = [&](bool value) {
    return declared_results(op, op.call(value ? options.then_subgraph() : options.else_subgraph(), inputs_from(op, 1)));
  };
  const ValueId condition = op.input(0);
  const Values results =
      op.is_constant(condition)
          ? side(op.scalar(condition, "the condition") != 0)
          : op.model.variables.in_mode(Variables::Mode::fails, [&] { return branch(op, condition, side); });
  return results.empty() ? nothing(op) : op.first_of(results);
}

ValueId composite(Operator& op) {
  const schema::CompositeOptions* options = op.stored.later_options_as_CompositeOptions();
  if (options == nullptr) throw refusal("its options are missing");
  return op.first_of(declared_results(op, op.call(options->decomposition(), inputs_from(op, 0))));
}

ValueId call_once(Operator& op) {
  op.model.variables.in_mode(Variables::Mode::initializes,
                             [&] { return op.call(options_of<schema::CallOnceOptions>(op).subgraph(), {}); });
  return nothing(op);
}

ValueId var_handle(Operator& op) {
  const ValueId handle = nothing(op);
  op.model.handles[handle] = variable_name(op.stored, op.budget());
  return handle;
}

ValueId read_variable(Operator& op) {
  return op.model.variables.read(op, variable_of(op), {element_of(op.output()), short_list(op.output().shape())});
}

ValueId assign_variable(Operator& op) {
  op.model.variables.assign(op, variable_of(op), op.input(1));
  return nothing(op);
}

std::string variable_name(const schema::Operator& stored, Budget& budget) {
  const schema::VarHandleOptions* options = stored.options_as_VarHandleOptions();
  if (options == nullptr) throw refusal("the options of a VAR_HANDLE are missing");
  budget.spend(length(options->container()) + length(options->name()));
  return fmt::format("{}/{}", flatbuffers::GetStringView(options->container()),
                     flatbuffers::GetStringView(options->name()));
}

ValueId as_declared(Builder& builder, ValueId value, const schema::Tensor& tensor) {
  return element_count(builder.shape(value)) == 0 ? value : builder.reinterpret(value, element_of(tensor));
}

}  // namespace convmill::importer::tflite
