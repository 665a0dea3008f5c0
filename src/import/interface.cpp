#include "import/interface.h"

#include <nlohmann/json.hpp>

#include <cstring>
#include <set>

#include "import/onnx/tensors.h"
#include "import/tflite/file.h"

namespace convmill {
namespace {

/// Ends an import that has come as far as it was wanted.
struct InputsAreKnown : std::exception {};

nlohmann::json describe_value(const importer::onnx::Message& info) {
  using namespace importer::onnx;
  const Message tensor = info.message(ValueInfoField::type).message(TypeField::tensor_type);
  nlohmann::json shape = nlohmann::json::array();
  for (const Message& dimension : tensor.message(TensorTypeField::shape).messages(ShapeField::dim)) {
    if (dimension.has(DimensionField::name))
      shape.push_back(dimension.text(DimensionField::name));
    else if (dimension.has(DimensionField::value) && dimension.integer(DimensionField::value) >= 0)
      shape.push_back(dimension.integer(DimensionField::value));
    else
      shape.push_back(nullptr);
  }
  return {{"name", info.text(ValueInfoField::name)},
          {"type", tensor.integer(TensorTypeField::elem_type)},
          {"shape", shape}};
}

template <class Number>
std::vector<Number> numbers_of(const flatbuffers::Vector<Number>* list) {
  std::vector<Number> numbers(importer::tflite::length(list));
  for (size_t k = 0; k < numbers.size(); ++k)  // they need not be aligned
    std::memcpy(&numbers[k], list->Data() + k * sizeof(Number), sizeof(Number));
  return numbers;
}

nlohmann::json describe_tensor(const importer::tflite::File& file, int32_t index) {
  using namespace importer::tflite;
  const auto& tensor = file.tensor(index);
  const auto* quantization = tensor.quantization();
  return {
      {"name", file.tensor_name(index)},
      {"index", index},
      {"dtype", name_of(element_of(tensor).dtype)},
      {"shape", short_list(tensor.shape())},
      {"shape_signature", short_list(length(tensor.shape_signature()) > 0 ? tensor.shape_signature() : tensor.shape())},
      {"scales", numbers_of(quantization != nullptr ? quantization->scales() : nullptr)},
      {"zero_points", numbers_of(quantization != nullptr ? quantization->zero_points() : nullptr)},
      {"quantized_dimension", quantization != nullptr ? quantization->axis() : 0}};
}

template <class Names>
nlohmann::json describe_ports(const importer::tflite::File& file, const flatbuffers::Vector<int32_t>* indices,
                              const Names* names) {
  nlohmann::json ports = nlohmann::json::array();
  for (const int32_t index : numbers_of(indices)) {
    nlohmann::json& port = ports.emplace_back(describe_tensor(file, index));
    port["names"] = nlohmann::json::array();
    for (int64_t k = 0; k < importer::tflite::length(names); ++k)
      if (const auto* name = names->Get(k); std::cmp_equal(name->tensor(), index))
        port["names"].push_back(flatbuffers::GetString(name->name()));
  }
  return ports;
}

}  // namespace

std::vector<importer::DeclaredInput> declared_inputs(const std::filesystem::path& file, std::string_view bytes,
                                                     ImportOptions options) {
  std::vector<importer::DeclaredInput> inputs;
  options.on_inputs = [&](const std::vector<importer::DeclaredInput>& unbound) {
    inputs = unbound;
    throw InputsAreKnown{};
  };
  try {
    import_model(file, bytes, options);
  } catch (const InputsAreKnown&) {
    return inputs;
  }
  throw InternalError{"an importer did not declare its inputs"};
}

nlohmann::json describe_onnx(const std::filesystem::path& file, std::string_view bytes) {
  using namespace importer::onnx;
  return importer::placed_at(file.string(), [&] {
    const Message model{bytes}, graph = model.message(ModelField::graph);
    std::set<std::string_view> initializers;
    for (const Message& tensor : graph.messages(GraphField::initializer))
      initializers.insert(tensor.text(TensorField::name));
    nlohmann::json all{{"inputs", nlohmann::json::array()}, {"outputs", nlohmann::json::array()}};
    for (const Message& info : graph.messages(GraphField::input))
      if (!initializers.contains(info.text(ValueInfoField::name))) all["inputs"].push_back(describe_value(info));
    for (const Message& info : graph.messages(GraphField::output)) all["outputs"].push_back(describe_value(info));
    std::map<std::string_view, std::string_view> properties;
    for (const Message& entry : model.messages(ModelField::metadata))
      properties[entry.text(EntryField::key)] = entry.text(EntryField::value);
    all["meta"] = {{"producer_name", model.text(ModelField::producer)},
                   {"graph_name", graph.text(GraphField::name)},
                   {"graph_description", graph.text(GraphField::description)},
                   {"domain", model.text(ModelField::domain)},
                   {"description", model.text(ModelField::description)},
                   {"version", model.has(ModelField::version) ? model.integer(ModelField::version) : INT64_MAX},
                   {"custom_metadata_map", properties}};
    return all;
  });
}

nlohmann::json describe_tflite(const std::filesystem::path& file, std::string_view bytes) {
  using namespace importer::tflite;
  return importer::placed_at(file.string(), [&] {
    nlohmann::json all = nlohmann::json::array();
    for (const std::string& key : File::signature_keys(bytes)) {
      const File model{bytes, key};
      const schema::Signature* signature = model.signature();
      all.push_back({{"key", key},
                     {"inputs", describe_ports(model, model.subgraph().inputs(),
                                               signature != nullptr ? signature->inputs() : nullptr)},
                     {"outputs", describe_ports(model, model.subgraph().outputs(),
                                                signature != nullptr ? signature->outputs() : nullptr)}});
    }
    return all;
  });
}

}  // namespace convmill
