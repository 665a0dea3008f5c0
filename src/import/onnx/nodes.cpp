#include "import/onnx/nodes.h"

#include <set>

#include "import/common/control.h"
#include "import/common/refusal.h"

namespace convmill::importer::onnx {
namespace {

bool is_standard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

}  // namespace

std::optional<int64_t> opset_in(const std::vector<Message>& opsets) {
  constexpr int64_t newest_known = 28;
  for (const Message& opset : opsets) {
    if (!is_standard(opset.text(OpsetField::domain))) continue;
    const int64_t version = opset.integer(OpsetField::version);
    if (version > newest_known)
      throw refusal("the model has opset {}, and may mean something else than the newest that we know, {}", version,
                    newest_known)
          .hint("export it with an older opset, or convert it with onnx.version_converter");
    return version;
  }
  return std::nullopt;
}

std::string kind_of(const Message& node) {
  const std::string_view domain = node.text(NodeField::domain), op_type = node.text(NodeField::op_type);
  return is_standard(domain) ? std::string{op_type} : fmt::format("{}.{}", domain, op_type);
}

std::string_view name_of(const Message& node) {
  const std::string_view name = node.text(NodeField::name);
  const std::vector<std::string_view> outputs = node.texts(NodeField::output);
  return name.empty() && !outputs.empty() ? outputs[0] : name;
}

std::string key_of_function(const Message& function) {
  return fmt::format("{}.{}:{}", function.text(FunctionField::domain), function.text(FunctionField::name),
                     function.text(FunctionField::overload));
}

std::string key_of_call(const Message& node) {
  return fmt::format("{}.{}:{}", node.text(NodeField::domain), node.text(NodeField::op_type),
                     node.text(NodeField::overload));
}

std::vector<std::string_view> names_read(const Message& node, Budget& budget, int depth) {
  check_depth(depth);
  std::vector<std::string_view> names = node.texts(NodeField::input);
  for (const Message& attribute : node.messages(NodeField::attribute)) {
    const Message graph = attribute.message(AttributeField::graph);
    std::vector<std::string_view> read = port_names(graph, GraphField::output);
    std::set<std::string_view> own;
    for (const std::string_view input : port_names(graph, GraphField::input)) own.insert(input);
    for (const Message& tensor : graph.messages(GraphField::initializer)) own.insert(tensor.text(TensorField::name));
    for (const Message& inner : graph.messages(GraphField::node)) {
      std::ranges::copy(names_read(inner, budget, depth + 1), std::back_inserter(read));
      for (const std::string_view output : inner.texts(NodeField::output)) own.insert(output);
    }
    budget.spend(static_cast<int64_t>(sizeof(std::string_view) * (1 + read.size() + own.size())));
    std::ranges::copy_if(read, std::back_inserter(names), [&](std::string_view name) { return !own.contains(name); });
  }
  std::erase(names, "");
  budget.spend(static_cast<int64_t>(sizeof(std::string_view) * (1 + names.size())));
  return names;
}

std::vector<std::string_view> port_names(const Message& graph, Field ports) {
  std::vector<std::string_view> names;
  for (const Message& info : graph.messages(ports)) names.push_back(info.text(ValueInfoField::name));
  return names;
}

/// The oldest files give an attribute no type, so the field that is there decides.
Attribute value_of(const Message& attribute, TensorReader& tensors) {
  const int64_t type = attribute.integer(AttributeField::type);
  const auto is = [&](int64_t wanted, Field field) { return type == wanted || (type == 0 && attribute.has(field)); };
  if (is(AttributeType::integer, AttributeField::integer)) return attribute.integer(AttributeField::integer);
  if (is(AttributeType::integers, AttributeField::integers)) return attribute.integers(AttributeField::integers);
  if (is(AttributeType::text, AttributeField::text)) return std::string{attribute.text(AttributeField::text)};
  if (is(AttributeType::tensor, AttributeField::tensor)) return tensors.read(attribute.message(AttributeField::tensor));
  if (type == AttributeType::sparse) return tensors.read_sparse(attribute.message(AttributeField::sparse));
  if (is(AttributeType::texts, AttributeField::texts)) {
    const std::vector<std::string_view> texts = attribute.texts(AttributeField::texts);
    return std::vector<std::string>(texts.begin(), texts.end());
  }
  const bool one = is(AttributeType::real, AttributeField::real);
  if (!one && !is(AttributeType::reals, AttributeField::reals)) return {};
  std::vector<double> reals;
  attribute.each_float(one ? AttributeField::real : AttributeField::reals, [&](float real) { reals.push_back(real); });
  if (one) return reals.empty() ? 0.0 : reals.back();
  return reals;
}

}  // namespace convmill::importer::onnx
