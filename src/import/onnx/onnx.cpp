#include "import/onnx/onnx.h"

#include <algorithm>

#include "graph/passes/passes.h"
#include "import/common/inputs.h"
#include "import/common/outputs.h"
#include "import/common/refusal.h"
#include "import/onnx/nodes.h"
#include "import/onnx/scope.h"

namespace convmill::importer::onnx {
namespace {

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

void add_inputs(Model& model, Scope& scope, const Message& stored, const ImportOptions& options) {
  std::vector<DeclaredInput> inputs;
  for (const Message& info : stored.messages(GraphField::input)) {
    const std::string_view name = info.text(ValueInfoField::name);
    if (scope.is_initializer(name)) continue;
    model.budget.spend(sizeof(DeclaredInput));
    inputs.push_back(blame("input " + quote(name), [&] { return declared_input(info); }));
  }
  apply_options(inputs, options);
  for (const DeclaredInput& input : inputs) scope.define(input.name, add_input(model.graph, input, options));
}

ValueId output_value(const Model& model, Scope& scope, const std::string& name) {
  const ValueId value = scope.find_value(name);
  if (model.notes.sequences.contains(value) || model.notes.quantized_types.contains(value))
    throw refusal("an output cannot be a sequence, uint16 or of 4 bits").hint("name a tensor before it with --output");
  return value;
}

}  // namespace

graph::Graph translate(std::string_view bytes, const std::filesystem::path& folder, const ImportOptions& options,
                       Budget& budget) {
  const Message file{bytes}, stored = file.message(ModelField::graph);
  Model model{file, folder, budget};
  if (!file.has(ModelField::graph)) throw refusal("this is not an ONNX model: it has no graph");
  Scope scope{model, stored};
  add_inputs(model, scope, stored, options);
  const std::vector<std::string_view> own = port_names(stored, GraphField::output);
  const std::vector<std::string> wanted = wanted_tensors({own.begin(), own.end()}, scope.names(), options);
  scope.add_nodes(wanted, !options.outputs.empty());
  std::vector<graph::Port> ports;
  for (const std::string& name : wanted)
    ports.push_back({name, blame("output " + quote(name), [&] { return output_value(model, scope, name); })});
  add_outputs(model.graph, budget, ports, options, model.notes.rows);
  const auto is_quantized = [](const graph::Value& value) { return value.type.quantization.has_value(); };
  if (std::ranges::any_of(model.graph.values(), is_quantized))
    model.graph = graph::prune(graph::fuse_quantized(graph::prune(model.graph)));
  return graph::widen_statistics(std::move(model.graph));
}

}  // namespace convmill::importer::onnx
