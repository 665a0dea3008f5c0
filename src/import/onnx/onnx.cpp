#include "import/onnx/onnx.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/passes/passes.h"
#include "import/common/inputs.h"
#include "import/common/refusal.h"
#include "import/onnx/operators.h"
#include "import/onnx/tensors.h"

namespace convmill::importer::onnx {
namespace {

bool is_standard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

/// The version of the standard operators. A model from before there were versions has the first.
int64_t opset_of(const Message& model) {
  constexpr int64_t newest_known = 28;
  for (const Message& opset : model.messages(ModelField::opset_import)) {
    if (!is_standard(opset.text(OpsetField::domain))) continue;
    const int64_t version = opset.integer(OpsetField::version);
    if (version > newest_known)
      throw refusal("the model has opset {}, and may mean something else than the newest that we know, {}", version,
                    newest_known)
          .hint("export it with an older opset, or convert it with onnx.version_converter");
    return version;
  }
  return 1;
}

/// Opset 1 has a hint about memory, and names that start with two underscores are a tool's own notes.
bool is_only_a_note(std::string_view attribute) {
  return attribute == "consumed_inputs" || attribute.starts_with("__");
}

/// Such as "Conv", or "com.microsoft.QLinearAdd".
std::string kind_of(const Message& node) {
  const std::string_view domain = node.text(NodeField::domain), op_type = node.text(NodeField::op_type);
  return is_standard(domain) ? std::string{op_type} : fmt::format("{}.{}", domain, op_type);
}

/// A node without a name goes by that of its first output.
std::string_view name_of(const Message& node) {
  const std::string_view name = node.text(NodeField::name);
  const std::vector<std::string_view> outputs = node.texts(NodeField::output);
  return name.empty() && !outputs.empty() ? outputs[0] : name;
}

DeclaredInput declared_input(const Message& info) {
  DeclaredInput input{std::string{info.text(ValueInfoField::name)}};
  const Message type = info.message(ValueInfoField::type);
  if (!type.has(TypeField::tensor_type)) throw refusal("it is not a tensor");
  const Message tensor = type.message(TypeField::tensor_type);
  input.element = graph::Element{dtype_of(tensor.integer(TensorTypeField::elem_type))};
  if (!tensor.has(TensorTypeField::shape)) return input;
  Shape& shape = input.shape.emplace();
  for (const Message& dimension : tensor.message(TensorTypeField::shape).messages(ShapeField::dim)) {
    const int64_t extent = dimension.integer(DimensionField::value);
    shape.push_back(extent > 0 ? extent : dynamic_extent);
  }
  return input;
}

/// The oldest files give an attribute no type, so the field that is there decides.
Attribute value_of(const Message& attribute, TensorReader& tensors) {
  const int64_t type = attribute.integer(AttributeField::type);
  const auto is = [&](int64_t wanted, Field field) { return type == wanted || (type == 0 && attribute.has(field)); };
  if (is(AttributeType::integer, AttributeField::integer)) return attribute.integer(AttributeField::integer);
  if (is(AttributeType::integers, AttributeField::integers)) return attribute.integers(AttributeField::integers);
  if (is(AttributeType::text, AttributeField::text)) return std::string{attribute.text(AttributeField::text)};
  if (is(AttributeType::tensor, AttributeField::tensor)) return tensors.read(attribute.message(AttributeField::tensor));
  const bool one = is(AttributeType::real, AttributeField::real);
  if (!one && !is(AttributeType::reals, AttributeField::reals)) return {};
  std::vector<double> reals;
  attribute.each_float(one ? AttributeField::real : AttributeField::reals, [&](float real) { reals.push_back(real); });
  if (one) return reals.empty() ? 0.0 : reals.back();
  return reals;
}

class Translation {
 public:
  Translation(const Message& model, const std::filesystem::path& folder, Budget& budget)
      : stored_{model.message(ModelField::graph)}, opset_{opset_of(model)}, budget_{budget}, tensors_{folder, budget} {
    if (!model.has(ModelField::graph)) throw refusal("this is not an ONNX model: it has no graph");
    if (stored_.has(GraphField::sparse_initializer)) throw refusal("sparse initializers are not supported");
    for (const Message& tensor : stored_.messages(GraphField::initializer))
      initializers_.emplace(tensor.text(TensorField::name), tensor);
  }

  graph::Graph run(const ImportOptions& options) && {
    const std::vector<Message> nodes = stored_.messages(GraphField::node);
    check_operators(nodes);
    add_inputs(options);
    for (const Message& node : nodes)
      blame(fmt::format("{} {}", kind_of(node), quote(name_of(node))), [&] { add_node(node); });
    for (const Message& info : stored_.messages(GraphField::output)) {
      const std::string_view name = info.text(ValueInfoField::name);
      blame("output " + quote(name), [&] { graph_.add_output(std::string{name}, find_value(name)); });
    }
    const auto is_quantized = [](const graph::Value& value) { return value.type.quantization.has_value(); };
    if (std::ranges::any_of(graph_.values(), is_quantized))
      graph_ = graph::prune(graph::fuse_quantized(graph::prune(graph_)));
    return graph::widen_statistics(std::move(graph_));
  }

 private:
  static void check_operators(const std::vector<Message>& nodes) {
    check_operator_count(std::ssize(nodes));
    UnsupportedOperators unsupported;
    for (const Message& node : nodes)
      if (find_translator(kind_of(node)) == nullptr) unsupported.add(kind_of(node), "node " + quote(name_of(node)));
    unsupported.refuse();
  }

  void add_inputs(const ImportOptions& options) {
    std::vector<DeclaredInput> inputs;
    for (const Message& info : stored_.messages(GraphField::input)) {
      const std::string_view name = info.text(ValueInfoField::name);
      if (initializers_.contains(name)) continue;
      budget_.spend(sizeof(DeclaredInput));
      inputs.push_back(blame("input " + quote(name), [&] { return declared_input(info); }));
    }
    apply_options(inputs, options);
    for (const DeclaredInput& input : inputs) define(input.name, add_input(graph_, input, options));
  }

  void add_node(const Message& stored) {
    AttributeMap attributes;
    for (const Message& attribute : stored.messages(NodeField::attribute))
      if (const std::string_view name = attribute.text(AttributeField::name); !is_only_a_note(name))
        attributes.emplace(name, value_of(attribute, tensors_));
    Node node{{Builder{graph_, budget_, name_of(stored)}}, Attributes{attributes}, opset_};
    for (const std::string_view input : stored.texts(NodeField::input))
      node.inputs.push_back(input.empty() ? std::nullopt : std::optional{find_value(input)});
    const std::vector<std::string_view> outputs = stored.texts(NodeField::output);
    if (outputs.empty()) throw refusal("it has no output");
    node.output_count = std::ssize(outputs);
    define(outputs[0], find_translator(kind_of(stored))(node));
    node.attributes.check_all_read();
    for (size_t k = 1; k < outputs.size(); ++k) {
      if (k > node.further_results.size())
        further_outputs_.insert(outputs[k]);
      else if (!outputs[k].empty())
        define(outputs[k], node.further_results[k - 1]);
    }
  }

  void define(std::string_view name, ValueId value) {
    if (!values_.emplace(name, value).second) throw refusal("the tensor {} is defined twice", quote(name));
  }

  /// An initializer is decoded when it is first used.
  ValueId find_value(std::string_view name) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    if (further_outputs_.contains(name))
      throw refusal("the tensor {} is not the first output of its node, and only that is supported", quote(name));
    const auto found = initializers_.find(name);
    if (found == initializers_.end()) throw refusal("no input, initializer or earlier node gives {}", quote(name));
    const Array array = blame("initializer " + quote(name), [&] { return tensors_.read(found->second); });
    return values_[std::string{name}] = Builder{graph_, budget_, name}.add_constant(array);
  }

  Message stored_;
  int64_t opset_;
  Budget& budget_;
  TensorReader tensors_;
  std::map<std::string_view, Message> initializers_;
  graph::Graph graph_;
  std::map<std::string, ValueId, std::less<>> values_;
  std::set<std::string_view> further_outputs_;
};

}  // namespace

graph::Graph translate(std::string_view bytes, const std::filesystem::path& folder, const ImportOptions& options,
                       Budget& budget) {
  return Translation{Message{bytes}, folder, budget}.run(options);
}

}  // namespace convmill::importer::onnx
