#include "import/relay/inliner.h"

#include <algorithm>
#include <deque>

#include "import/common/outputs.h"
#include "import/common/refusal.h"
#include "import/relay/operators.h"

namespace convmill::importer::relay {
namespace {

/// An index into the entry's parameters.
struct Input {
  size_t index = 0;
};
/// A field that only training needs, such as the mask of a dropout.
struct TrainingField {};
struct Tuple;

/// What a slot holds. No function is ever part of a result, so each ends before the slots that it captured change.
using Object = std::variant<TrainingField, ValueId, Input, const Tuple*, const Function*>;

struct Tuple {
  std::vector<Object> fields;
};

class Inliner {
 public:
  Inliner(const Program& program, const std::vector<Array>& constants, std::vector<DeclaredInput>& inputs,
          const ImportOptions& options, Budget& budget)
      : program_{program},
        constants_{constants},
        inputs_{inputs},
        options_{options},
        budget_{budget},
        slots_(program.slots) {}

  graph::Graph run() && {
    std::vector<Object> arguments;
    for (size_t k = 0; k < inputs_.size(); ++k) {
      arguments.emplace_back(Input{k});
      if (inputs_[k].shape) declare(k);
    }
    const Object result = call(program_.entry, arguments);
    std::vector<ValueId> outputs;
    if (options_.outputs.empty() || is_complete_) flatten(result, outputs, 0);
    for (size_t k = 0; k < inputs_.size(); ++k) declare(k);
    const std::string name{program_.entry.result_name};
    std::vector<std::string> own, all;
    for (size_t k = 0; k < outputs.size(); ++k) {
      own.push_back(!name.empty() && outputs.size() == 1 ? name
                                                         : fmt::format("{}{}", name.empty() ? "output" : name, k));
      named_[own.back()] = outputs[k];
    }
    for (const auto& [known, value] : named_) all.push_back(known);
    std::vector<graph::Port> ports;
    for (const std::string& wanted : wanted_tensors(own, all, options_))
      ports.push_back({wanted, without_scale(named_.at(wanted))});
    add_outputs(graph_, budget_, ports, options_);
    return std::move(graph_);
  }

 private:
  Object call(const Function& function, const std::vector<Object>& arguments) {
    if (std::ranges::count(callers_, &function) > 0) throw refusal("recursion is not supported");
    if (std::ssize(callers_) > max_nesting) throw refusal("calls nest over the limit of {} levels", max_nesting);
    if (arguments.size() != function.parameters.size())
      throw refusal("there are {} arguments, but the function takes {}", arguments.size(), function.parameters.size());
    callers_.push_back(&function);
    for (size_t k = 0; k < arguments.size(); ++k) slots_[function.parameters[k].slot] = arguments[k];
    for (const Step& step : function.steps) {
      if (&function == &program_.main() && has_all_outputs()) {
        is_complete_ = false;
        break;
      }
      slots_[step.result] = placed_at(to_string(step.position), [&] {
        budget_.spend(sizeof step);
        return std::visit([&](const auto& action) -> Object { return perform(step, action); }, step.action);
      });
      const auto* value = std::get_if<ValueId>(&slots_[step.result]);
      if (value != nullptr && &function == &program_.main() && !step.name.empty()) named_.emplace(step.name, *value);
    }
    callers_.pop_back();
    return data_in(function.result);
  }

  /// Whether `--output` cuts the program, and the steps so far give all that it and `--state` name.
  bool has_all_outputs() const {
    const auto is_known = [&](const std::string& name) { return named_.contains(name); };
    return !options_.outputs.empty() && std::ranges::all_of(options_.outputs, is_known) &&
           std::ranges::all_of(options_.states, is_known, &StatePorts::output);
  }

  Object perform(const Step& step, const Literal& literal) {
    return Builder{graph_, budget_, name_of(step, "literal")}.add_constant(literal.value);
  }

  Object perform(const Step& /*step*/, const MetaConstant& meta) {
    if (program_.metadata.empty())
      throw refusal("constant {} has no data, as the text has no #[metadata] section", meta.index)
          .hint("print the module with astext(show_meta_data=True)");
    if (meta.index >= std::ssize(constants_))
      throw refusal("there is no constant {}, of {}", meta.index, constants_.size());
    const auto [place, added] = constant_values_.try_emplace(meta.index);
    if (added)
      place->second =
          Builder{graph_, budget_, fmt::format("constant{}", meta.index)}.add_constant(constants_[meta.index]);
    return place->second;
  }

  Object perform(const Step& /*step*/, const MakeTuple& make) {
    Tuple& tuple = new_tuple(make.fields.size());
    std::ranges::transform(make.fields, tuple.fields.begin(), [&](Slot field) { return data_in(field); });
    return &tuple;
  }

  Object perform(const Step& /*step*/, const GetField& get) {
    const auto* const* tuple = std::get_if<const Tuple*>(&slots_[get.tuple]);
    if (tuple == nullptr) throw refusal("only a tuple has fields");
    const std::vector<Object>& fields = (*tuple)->fields;
    if (get.index >= std::ssize(fields))
      throw refusal("there is no field {} in a tuple of {}", get.index, fields.size());
    return fields[get.index];
  }

  Object perform(const Step& /*step*/, const InnerFunction& inner) { return &program_.functions[inner.index]; }

  Object perform(const Step& /*step*/, const GlobalFunction& global) {
    const auto found = program_.globals.find(global.name);
    if (found == program_.globals.end()) throw refusal("@{} is not defined", global.name);
    return &program_.functions[found->second];
  }

  Object perform(const Step& /*step*/, const CallFunction& invocation) {
    const auto* const* function = std::get_if<const Function*>(&slots_[invocation.callee]);
    if (function == nullptr) throw refusal("only a function can be called");
    std::vector<Object> arguments(invocation.arguments.size());
    budget_.spend(std::ssize(arguments) * static_cast<int64_t>(sizeof(Object)));
    std::ranges::transform(invocation.arguments, arguments.begin(), [&](Slot argument) { return slots_[argument]; });
    return call(**function, arguments);
  }

  Object perform(const Step& step, const CallOperator& invocation) {
    check_operator_count(++operator_count_);
    if (find_operator(invocation.op) == nullptr)
      throw refusal("the operator {} is not supported", quote(invocation.op));
    const Operator& op = *find_operator(invocation.op);
    const std::vector<ValueId> results = blame(invocation.op, [&] {
      if (invocation.arguments.size() > op.arguments)
        throw refusal("there are {} arguments, but it takes {}", invocation.arguments.size(), op.arguments);
      Node node{{Builder{graph_, budget_, name_of(step, invocation.op)}}, Attributes{invocation.attributes}};
      for (const Slot argument : invocation.arguments) {
        if (node.tuples.size() < op.tuples) {
          node.tuples.push_back(tensors_in(slots_[argument]));
          node.inputs.emplace_back();
          continue;
        }
        if (const auto* input = std::get_if<Input>(&slots_[argument])) infer_type(inputs_[input->index], op, node);
        const ValueId value = tensor(slots_[argument]);
        node.inputs.emplace_back(op.takes_sums ? value : without_scale(value));
      }
      if (node.tuples.size() < op.tuples) throw refusal("argument {} is missing", node.tuples.size());
      const ValueId first = op.translate(node);
      node.attributes.check_all_read();
      node.further_results.insert(node.further_results.begin(), first);
      return node.further_results;
    });
    if (op.fields == 0) return results[0];
    Tuple& tuple = new_tuple(std::max(op.fields, results.size()));
    std::ranges::copy(results, tuple.fields.begin());
    return &tuple;
  }

  static void infer_type(DeclaredInput& input, const Operator& op, Node& node) {
    if (input.shape || node.inputs.empty() || op.weight_shape == nullptr) return;
    input.shape = input.usual_shape = op.weight_shape(node);
    if (!input.element) input.element = graph::Element{node.dtype(node.input(0))};
  }

  /// A number, such as that of `%3`, says little in a table of layers, so a position serves instead.
  static std::string name_of(const Step& step, std::string_view kind) {
    if (!step.name.empty() && !is_digit(step.name[0])) return std::string{step.name};
    return fmt::format("{}:{}:{}", kind, step.position.line, step.position.column);
  }

  Tuple& new_tuple(size_t size) {
    budget_.spend(static_cast<int64_t>(size * sizeof(Object)));
    return tuples_.emplace_back(Tuple{std::vector<Object>(size)});
  }

  Object data_in(Slot slot) const {
    if (std::holds_alternative<const Function*>(slots_[slot]))
      throw refusal("a function as a result or in a tuple is not supported");
    return slots_[slot];
  }

  ValueId input_value(size_t index) {
    const auto [place, added] = input_values_.try_emplace(index);
    if (added) place->second = add_input(graph_, inputs_[index], options_);
    return place->second;
  }

  /// Adds an input, unless a use of it has. An error points at its parameter.
  void declare(size_t index) {
    placed_at(to_string(program_.entry.parameters[index].position), [&] { input_value(index); });
  }

  ValueId tensor(const Object& object) {
    if (const auto* value = std::get_if<ValueId>(&object)) return *value;
    if (const auto* input = std::get_if<Input>(&object)) return input_value(input->index);
    if (std::holds_alternative<TrainingField>(object))
      throw refusal("only field 0 of nn.batch_norm and nn.dropout is supported");
    throw refusal("expected a tensor, but found a {}",
                  std::holds_alternative<const Tuple*>(object) ? "tuple" : "function");
  }

  /// The graph wants a scale on some integers, where Relay has none.
  ValueId without_scale(ValueId value) {
    if (!graph_.type(value).quantization) return value;
    const auto [place, added] = unscaled_.try_emplace(value);
    if (added)
      place->second = Builder{graph_, budget_, graph_.value(value).name}.reinterpret(value, {graph_.type(value).dtype});
    return place->second;
  }

  std::vector<ValueId> tensors_in(const Object& object) {
    const auto* const* tuple = std::get_if<const Tuple*>(&object);
    if (tuple == nullptr || (*tuple)->fields.empty()) throw refusal("expected a tuple of tensors");
    budget_.spend(std::ssize((*tuple)->fields) * static_cast<int64_t>(sizeof(Object)));
    std::vector<ValueId> values;
    for (const Object& field : (*tuple)->fields) values.push_back(without_scale(tensor(field)));
    return values;
  }

  void flatten(const Object& object, std::vector<ValueId>& tensors, int depth) {
    if (depth > max_nesting) throw refusal("the result's tuples nest over the limit of {} levels", max_nesting);
    budget_.spend(static_cast<int64_t>(sizeof(graph::Node) + program_.entry.result_name.size()));
    if (const auto* const* tuple = std::get_if<const Tuple*>(&object))
      for (const Object& field : (*tuple)->fields) flatten(field, tensors, depth + 1);
    else
      tensors.push_back(without_scale(tensor(object)));
  }

  const Program& program_;
  const std::vector<Array>& constants_;
  std::vector<DeclaredInput>& inputs_;
  const ImportOptions& options_;
  Budget& budget_;
  graph::Graph graph_;
  std::vector<Object> slots_;
  std::deque<Tuple> tuples_;
  std::vector<const Function*> callers_;
  std::map<size_t, ValueId> input_values_;
  std::map<int64_t, ValueId> constant_values_;
  std::map<ValueId, ValueId> unscaled_;
  /// The tensors that the main function binds to variables, and then its results.
  std::map<std::string, ValueId> named_;
  bool is_complete_ = true;
  int64_t operator_count_ = 0;
};

}  // namespace

graph::Graph inline_program(const Program& program, const std::vector<Array>& constants,
                            std::vector<DeclaredInput>& inputs, const ImportOptions& options, Budget& budget) {
  return Inliner{program, constants, inputs, options, budget}.run();
}

}  // namespace convmill::importer::relay
