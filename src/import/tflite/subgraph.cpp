#include "import/tflite/subgraph.h"

#include <algorithm>
#include <set>

#include "import/common/inputs.h"
#include "import/tflite/constants.h"
#include "import/tflite/control.h"
#include "import/tflite/indexing.h"

namespace convmill::importer::tflite {
namespace {

/// Pools and operators that only move data keep their input's type, whatever the model declares for their result.
/// TFLite lets the two scales differ by a rounding error.
void check_result(const graph::TensorType& result, const graph::Element& declared) {
  const bool same_scale =
      result.zero_point() == declared.zero_point() && std::abs(result.scale() - declared.scale()) <= 1e-6;
  if (result.dtype != declared.dtype || (declared.quantization && !same_scale))
    throw refusal("the result is {}, but the model declares {}", to_string(result),
                  to_string(graph::TensorType{declared, result.shape}));
}

/// Whether the operator does the same to both parts of complex data.
bool only_moves(std::string_view kind) {
  static const std::set<std::string_view> kinds{"CONCATENATION", "EXPAND_DIMS",   "GATHER",     "PACK",
                                                "PAD",           "RESHAPE",       "REVERSE_V2", "SLICE",
                                                "SQUEEZE",       "STRIDED_SLICE", "TILE",       "TRANSPOSE"};
  return kinds.contains(kind);
}

bool is_complex(const schema::Tensor& tensor) { return tensor.type() == schema::TensorType::COMPLEX64; }

}  // namespace

Dataflow::Tensors tensors_in(const flatbuffers::Vector<int32_t>* list, Budget& budget) {
  budget.spend(length(list) * size_of(DType::int64));
  return list == nullptr ? Dataflow::Tensors{} : Dataflow::Tensors(list->begin(), list->end());
}

Subgraph::Subgraph(Model& model, const File& file, int depth) : model_{model}, file_{file}, depth_{depth} {
  check_depth(depth);
  check_operator_count(model.operator_count += std::max<int64_t>(length(file.subgraph().operators()), 1));
}

std::string Subgraph::name_of(int64_t tensor) {
  std::string name = file_.tensor_name(tensor);
  model_.budget.spend(static_cast<int64_t>(sizeof(DeclaredInput) + name.size()));
  return name;
}

void Subgraph::define(int64_t tensor, ValueId value) {
  if (!values_.emplace(tensor, value).second) throw refusal("tensor {} is defined twice", quote(name_of(tensor)));
}

void Subgraph::add_operators(const Dataflow::Tensors& outputs, bool is_cut) {
  const Dataflow flow = dataflow();
  const std::vector<size_t> order = is_cut ? flow.steps_for(outputs) : flow.all_steps();
  check_operators(flow, order, outputs);
  for (const size_t k : order) add_operator(k);
}

ValueId Subgraph::result(int64_t tensor) {
  if (imaginary_.contains(tensor))
    throw refusal("the result {} is complex", quote(name_of(tensor)))
        .hint("end the model with its real and imaginary parts, or its magnitude");
  const ValueId value = value_of(tensor);
  if (model_.open_slices.contains(value)) throw open_slice_error();
  return value;
}

const schema::Operator& Subgraph::operator_at(size_t k) const {
  return *element_at(file_.subgraph().operators(), static_cast<int64_t>(k), "operator");
}

/// A variable is a further tensor, which its handles take, and which whatever may assign to it gives.
Dataflow Subgraph::dataflow() {
  constexpr int64_t any_variable = int64_t{1} << 32;
  std::map<std::string, int64_t> by_name;
  std::map<int64_t, int64_t> by_handle;
  Dataflow flow;
  for (int64_t k = 0; k < length(file_.subgraph().operators()); ++k) {
    const schema::Operator& op = operator_at(k);
    const std::string kind = blame(fmt::format("operator {}", k), [&] { return file_.kind_of(op); });
    Dataflow::Step step{tensors_in(op.inputs(), model_.budget), tensors_in(op.outputs(), model_.budget),
                        kind == "SHAPE"};
    if (kind == "VAR_HANDLE" && !step.outputs.empty()) {
      const int64_t variable =
          by_name.try_emplace(variable_name(op, model_.budget), any_variable + 1 + k).first->second;
      step.inputs = {any_variable, by_handle[step.outputs[0]] = variable};
    } else if (kind == "CALL_ONCE" || kind == "WHILE" || kind == "IF") {
      step.outputs.push_back(any_variable);
    } else if (kind == "ASSIGN_VARIABLE" && !step.inputs.empty() && by_handle.contains(step.inputs[0])) {
      step.outputs.push_back(by_handle.at(step.inputs[0]));
    }
    flow.steps.push_back(std::move(step));
  }
  return flow;
}

void Subgraph::check_operators(const Dataflow& flow, const std::vector<size_t>& order,
                               const Dataflow::Tensors& outputs) {
  const auto is_unsupported = [&](size_t k) { return find_translator(file_.kind_of(operator_at(k))) == nullptr; };
  UnsupportedOperators unsupported;
  for (const size_t k : order) {
    const schema::Operator& op = operator_at(k);
    if (is_unsupported(k))
      unsupported.add(file_.kind_of(op),
                      "node " + (length(op.outputs()) > 0 ? quote(name_of(op.outputs()->Get(0))) : std::to_string(k)));
  }
  if (unsupported.empty()) return;
  std::vector<std::string> cut;
  const Dataflow::Tensors inputs = tensors_in(depth_ == 0 ? file_.subgraph().inputs() : nullptr, model_.budget);
  for (const int64_t tensor : flow.cut_before(order, is_unsupported, inputs, outputs))
    if (tensor >= 0 && tensor < length(file_.subgraph().tensors())) cut.push_back(name_of(tensor));
  unsupported.refuse(cut);
}

void Subgraph::add_operator(size_t position) {
  const schema::Operator& stored = operator_at(position);
  const std::string kind = file_.kind_of(stored);
  const bool has_outputs = length(stored.outputs()) > 0,
             has_effect = kind == "CALL_ONCE" || kind == "ASSIGN_VARIABLE" || kind == "IF";
  const std::string name = blame(kind, [&] {
    return has_effect && !has_outputs ? fmt::format("operator{}", position)
                                      : name_of(element_at(stored.outputs(), 0, "output"));
  });
  blame(fmt::format("{} {}", kind, quote(name)), [&] {
    file_.check_options(stored);
    std::optional<ValueId> imaginary;
    const Values results = translate(stored, kind, name, false, imaginary);
    if (imaginary && only_moves(kind)) imaginary = translate(stored, kind, name, true, imaginary)[0];
    for (int64_t k = 0; k < std::min(std::ssize(results), length(stored.outputs())); ++k) {
      const int32_t index = stored.outputs()->Get(k);
      const graph::TensorType& type = model_.graph.type(results[k]);
      if (element_count(type.shape) > 0) check_result(type, element_of(file_.tensor(index)));
      define(index, results[k]);
      if (!is_complex(file_.tensor(index))) continue;
      if (!imaginary || k > 0) throw refusal("a complex result is not supported");
      imaginary_[index] = *imaginary;
    }
  });
}

Values Subgraph::translate(const schema::Operator& stored, const std::string& kind, const std::string& name,
                           bool is_imaginary, std::optional<ValueId>& imaginary) {
  Operator op{{Builder{model_.graph, model_.budget, name}, {}, length(stored.outputs())}, stored, file_, model_};
  op.call = [&](int64_t index, const Values& inputs) { return call(op, index, inputs); };
  for (const int64_t input : tensors_in(stored.inputs(), model_.budget)) {
    if (is_left_out(input)) {
      op.inputs.emplace_back();
      continue;
    }
    if (imaginary_.contains(input)) {
      if (!only_moves(kind) && kind != "REAL" && kind != "IMAG" && kind != "COMPLEX_ABS" && kind != "SHAPE")
        throw refusal("complex data is not supported");
      op.imaginary = imaginary_.at(input);
    }
    const ValueId value = is_imaginary && imaginary_.contains(input) ? imaginary_.at(input) : value_of(input);
    if (model_.open_slices.contains(value) && kind != "CONCATENATION") throw open_slice_error();
    op.inputs.emplace_back(value);
  }
  Values results{find_translator(kind)(op)};
  results.insert(results.end(), op.further_results.begin(), op.further_results.end());
  imaginary = op.imaginary;
  return results;
}

bool Subgraph::is_left_out(int64_t tensor) const {
  return tensor == -1 || (!values_.contains(tensor) && file_.tensor(tensor).is_variable());
}

ValueId Subgraph::value_of(int64_t tensor) {
  if (const auto found = values_.find(tensor); found != values_.end()) return found->second;
  const schema::Tensor& stored = file_.tensor(tensor);
  if (model_.constants.contains(&stored)) return model_.constants.at(&stored);
  Builder builder{model_.graph, model_.budget, name_of(tensor)};
  const ValueId value =
      blame("tensor " + quote(builder.name()), [&] { return add_stored_constant(builder, file_, stored); });
  return model_.constants[&stored] = value;
}

/// Stored numbers pass between subgraphs, whatever their scales.
Values Subgraph::call(Builder& builder, int64_t index, const Values& inputs) {
  Subgraph inner{model_, file_.at_subgraph(index), depth_ + 1};
  const schema::Subgraph& stored = inner.file_.subgraph();
  const Dataflow::Tensors parameters = tensors_in(stored.inputs(), model_.budget),
                          outputs = tensors_in(stored.outputs(), model_.budget);
  if (parameters.size() != inputs.size())
    throw refusal("subgraph {} takes {} inputs, but there are {}", index, parameters.size(), inputs.size());
  for (size_t k = 0; k < inputs.size(); ++k)
    inner.define(parameters[k], as_declared(builder, inputs[k], inner.file_.tensor(parameters[k])));
  inner.add_operators(outputs, false);
  Values results;
  for (const int64_t output : outputs) results.push_back(inner.result(output));
  return results;
}

}  // namespace convmill::importer::tflite
