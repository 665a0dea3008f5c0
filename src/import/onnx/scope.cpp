#include "import/onnx/scope.h"

#include <algorithm>
#include <numeric>

#include "import/common/refusal.h"
#include "import/onnx/nodes.h"
#include "import/onnx/operators.h"

namespace convmill::importer::onnx {
namespace {

/// Opset 1 has a hint about memory, and names that start with two underscores are a tool's own notes.
bool is_only_a_note(std::string_view attribute) {
  return attribute == "consumed_inputs" || attribute.starts_with("__");
}

/// Throws ModelError for an input of a type that the operator would take for another.
void check_noted_inputs(const Node& node, std::string_view kind) {
  const bool takes_sequences = kind.find("Sequence") != std::string_view::npos || kind == "Identity" || kind == "Loop";
  const bool quantizes = kind.ends_with("uantizeLinear") || kind == "Identity";
  for (size_t k = 0; k < node.inputs.size(); ++k) {
    const ValueId input = node.inputs[k].value_or(-1);
    if (node.notes.sequences.contains(input) && !takes_sequences)
      throw refusal("input {} is a sequence, but must be a tensor", k);
    if (node.notes.quantized_types.contains(input) && !quantizes)
      throw refusal("input {} is uint16 or has 4 bits, which only DequantizeLinear takes", k);
  }
}

void note_type(Notes& notes, ValueId value, const Message& tensor) {
  if (const int64_t type = tensor.integer(TensorField::data_type); QuantizedType::includes(type))
    notes.quantized_types[value] = type;
}

}  // namespace

/// A model from before there were versions has the first.
Model::Model(const Message& stored, const std::filesystem::path& folder, Budget& limit)
    : budget{limit}, tensors{folder, limit}, opset{opset_in(stored.messages(ModelField::opset_import)).value_or(1)} {
  for (const Message& function : stored.messages(ModelField::functions))
    functions.emplace(key_of_function(function), function);
}

Scope::Scope(Model& model, const Message& graph) : Scope{model, graph.messages(GraphField::node), model.opset, 0} {
  add_initializers(graph);
}

Scope::Scope(Model& model, std::vector<Message> nodes, int64_t opset, int depth)
    : model_{model}, nodes_{std::move(nodes)}, opset_{opset}, depth_{depth} {
  check_depth(depth);
  check_operator_count(model.node_count += std::max<int64_t>(std::ssize(nodes_), 1));
}

void Scope::add_initializers(const Message& graph) {
  for (const Message& tensor : graph.messages(GraphField::initializer))
    initializers_.emplace(tensor.text(TensorField::name), Initializer{tensor});
  for (const Message& sparse : graph.messages(GraphField::sparse_initializer))
    initializers_.emplace(sparse.message(SparseField::values).text(TensorField::name), Initializer{sparse, true});
  model_.budget.spend(static_cast<int64_t>(sizeof(Initializer) * initializers_.size()));
}

std::vector<std::string> Scope::names() const {
  std::vector<std::string> all;
  for (const auto& [name, value] : values_) all.push_back(name);
  for (const auto& [name, initializer] : initializers_) all.emplace_back(name);
  for (const Message& node : nodes_)
    for (const std::string_view output : node.texts(NodeField::output)) all.emplace_back(output);
  return all;
}

void Scope::define(std::string_view name, ValueId value) {
  model_.budget.spend(static_cast<int64_t>(sizeof(std::string) + name.size()));
  if (!values_.emplace(name, value).second) throw refusal("the tensor {} is defined twice", quote(name));
}

/// An initializer is decoded when it is first used.
ValueId Scope::find_value(std::string_view name) {
  if (const auto found = values_.find(name); found != values_.end()) return found->second;
  if (unsupported_outputs_.contains(name))
    throw refusal("the tensor {} is an output of its node that is not supported", quote(name));
  if (!is_initializer(name) && outer_ != nullptr) return outer_->find_value(name);
  if (!is_initializer(name)) throw refusal("no input, initializer or earlier node gives {}", quote(name));
  const Initializer& initializer = initializers_.at(name);
  const char* place = initializer.stored.bytes().data();
  if (model_.constants.contains(place)) return model_.constants.at(place);
  const Array array = blame("initializer " + quote(name), [&] {
    return initializer.is_sparse ? model_.tensors.read_sparse(initializer.stored)
                                 : model_.tensors.read(initializer.stored);
  });
  const ValueId value = model_.constants[place] = Builder{model_.graph, model_.budget, name}.add_constant(array);
  if (!initializer.is_sparse) note_type(model_.notes, value, initializer.stored);
  return value;
}

void Scope::add_nodes(const std::vector<std::string>& outputs, bool is_cut) {
  const Dataflow flow = dataflow();
  Dataflow::Tensors wanted;
  for (const std::string& name : outputs)
    if (numbers_.contains(name)) wanted.push_back(numbers_.at(name));
  const std::vector<size_t> order = flow.sorted(is_cut ? flow.steps_for(wanted) : flow.all_steps());
  check_operators(flow, order, wanted);
  for (const size_t k : order)
    blame(fmt::format("{} {}", kind_of(nodes_[k]), quote(name_of(nodes_[k]))), [&] { add_node(nodes_[k]); });
}

int64_t Scope::number_of(std::string_view name) {
  const auto [entry, is_new] = numbers_.try_emplace(name, numbered_.size());
  if (is_new) numbered_.push_back(name);
  return entry->second;
}

Dataflow Scope::dataflow() {
  Dataflow flow;
  for (const Message& node : nodes_) {
    Dataflow::Step& step = flow.steps.emplace_back();
    step.takes_shapes = kind_of(node) == "Shape";
    for (const std::string_view name : names_read(node, model_.budget)) step.inputs.push_back(number_of(name));
    for (const std::string_view name : node.texts(NodeField::output)) step.outputs.push_back(number_of(name));
    model_.budget.spend(static_cast<int64_t>(sizeof(std::string_view) * step.outputs.size()));
  }
  return flow;
}

void Scope::check_operators(const Dataflow& flow, const std::vector<size_t>& order, const Dataflow::Tensors& outputs) {
  const auto is_unsupported = [&](size_t k) {
    return find_translator(kind_of(nodes_[k])) == nullptr && !model_.functions.contains(key_of_call(nodes_[k]));
  };
  UnsupportedOperators unsupported;
  for (const size_t k : order)
    if (is_unsupported(k)) unsupported.add(kind_of(nodes_[k]), "node " + quote(name_of(nodes_[k])));
  if (unsupported.empty()) return;
  Dataflow::Tensors inputs;
  for (const auto& [name, value] : values_)
    if (depth_ == 0 && !model_.graph.value(value).constant) inputs.push_back(number_of(name));
  std::vector<std::string> cut;
  for (const int64_t tensor : flow.cut_before(order, is_unsupported, inputs, outputs))
    cut.emplace_back(numbered_[tensor]);
  unsupported.refuse(cut);
}

/// In a function, an attribute may refer to one of the call's, and is absent if that is.
Scope::StoredAttributes Scope::attributes_of(const Message& node) const {
  const Scope* function = this;
  while (function->outer_ != nullptr) function = function->outer_;
  StoredAttributes attributes;
  for (const Message& attribute : node.messages(NodeField::attribute)) {
    const std::string_view name = attribute.text(AttributeField::name),
                           reference = attribute.text(AttributeField::reference);
    if (is_only_a_note(name) || (!reference.empty() && !function->arguments_.contains(reference))) continue;
    attributes.emplace(name, reference.empty() ? attribute : function->arguments_.at(reference));
  }
  return attributes;
}

void Scope::add_node(const Message& stored) {
  std::vector<std::optional<ValueId>> inputs;
  for (const std::string_view input : stored.texts(NodeField::input))
    inputs.push_back(input.empty() || left_out_.contains(input) ? std::nullopt : std::optional{find_value(input)});
  const std::vector<std::string_view> outputs = stored.texts(NodeField::output);
  if (outputs.empty()) throw refusal("it has no output");
  const Values values = find_translator(kind_of(stored)) != nullptr
                            ? add_operator(stored, attributes_of(stored), inputs)
                            : call_function(model_.functions.at(key_of_call(stored)), attributes_of(stored), inputs);
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (k >= values.size())
      unsupported_outputs_.insert(outputs[k]);
    else if (!outputs[k].empty())
      define(outputs[k], values[k]);
  }
}

Values Scope::add_operator(const Message& stored, const StoredAttributes& attributes,
                           std::vector<std::optional<ValueId>> inputs) {
  AttributeMap decoded;
  for (const auto& [name, attribute] : attributes) {
    model_.budget.spend(attribute.has(AttributeField::graph) || attribute.has(AttributeField::tensor)
                            ? 0
                            : std::ssize(attribute.bytes()));
    decoded.emplace(name, value_of(attribute, model_.tensors));
  }
  Node node{{Builder{model_.graph, model_.budget, name_of(stored)}, std::move(inputs),
             std::ssize(stored.texts(NodeField::output))},
            Attributes{decoded},
            opset_,
            model_.notes};
  node.call = [&](std::string_view name, const Values& arguments) {
    if (!node.attributes.has(name)) throw refusal("the attribute {} is missing", name);
    return call_graph(attributes.at(name).message(AttributeField::graph), arguments);
  };
  const std::string kind = kind_of(stored);
  check_noted_inputs(node, kind);
  const bool takes_rows = std::ranges::any_of(
      node.inputs, [&](std::optional<ValueId> input) { return input && model_.notes.rows.varies(*input); });
  const auto first = static_cast<ValueId>(model_.graph.values().size());
  Values values{find_translator(kind)(node)};
  node.attributes.check_all_read();
  values.insert(values.end(), node.further_results.begin(), node.further_results.end());
  if (takes_rows) model_.notes.rows.follow(node, first, values);
  if (kind.starts_with("Constant") && attributes.contains("value"))
    note_type(model_.notes, values[0], attributes.at("value").message(AttributeField::tensor));
  return values;
}

Values Scope::call_graph(const Message& graph, const Values& inputs) {
  Scope inner{model_, graph.messages(GraphField::node), opset_, depth_ + 1};
  inner.outer_ = this;
  inner.add_initializers(graph);
  std::vector<std::string_view> names = port_names(graph, GraphField::input);
  std::erase_if(names, [&](std::string_view name) { return inner.is_initializer(name); });
  if (names.size() != inputs.size())
    throw refusal("its subgraph takes {} inputs, but there are {}", names.size(), inputs.size());
  for (size_t k = 0; k < names.size(); ++k) inner.define(names[k], inputs[k]);
  Values values = inner.results(port_names(graph, GraphField::output));
  if (std::ranges::any_of(values, [&](ValueId value) { return model_.notes.quantized_types.contains(value); }))
    throw refusal("its subgraph gives uint16 or 4-bit integers");
  return values;
}

Values Scope::call_function(const Message& function, StoredAttributes attributes,
                            const std::vector<std::optional<ValueId>>& inputs) {
  Scope inner{model_, function.messages(FunctionField::node),
              opset_in(function.messages(FunctionField::opset_import)).value_or(opset_), depth_ + 1};
  inner.arguments_ = std::move(attributes);
  for (const Message& fallback : function.messages(FunctionField::defaults))
    inner.arguments_.emplace(fallback.text(AttributeField::name), fallback);
  const std::vector<std::string_view> names = function.texts(FunctionField::input);
  model_.budget.spend(static_cast<int64_t>(sizeof(std::string) * (names.size() + inner.arguments_.size())));
  if (inputs.size() > names.size())
    throw refusal("the function takes {} inputs, but there are {}", names.size(), inputs.size());
  for (size_t k = 0; k < names.size(); ++k) {
    if (const std::optional<ValueId> input = k < inputs.size() ? inputs[k] : std::nullopt)
      inner.define(names[k], *input);
    else
      inner.left_out_.insert(names[k]);
  }
  return inner.results(function.texts(FunctionField::output));
}

Values Scope::results(const std::vector<std::string_view>& names) {
  model_.budget.spend(static_cast<int64_t>(sizeof(std::string) * names.size()));
  add_nodes({names.begin(), names.end()}, true);
  Values values;
  for (const std::string_view name : names) values.push_back(find_value(name));
  return values;
}

}  // namespace convmill::importer::onnx
