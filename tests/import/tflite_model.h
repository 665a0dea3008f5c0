#pragma once

#include "import/checks.h"
#include "import/tflite/schema_generated.h"

/// Writes small .tflite files.
namespace convmill::tflite_model {

namespace schema = importer::tflite::schema;
using schema::Activation;
using schema::Builtin;
using schema::Padding;
using schema::TensorType;
template <class T>
using Offsets = std::vector<flatbuffers::Offset<T>>;

struct Tensor {
  std::string name;
  std::vector<int> shape;
  TensorType type = TensorType::FLOAT32;
  std::vector<float> scales;
  std::vector<int64_t> zero_points;
  int axis = 0;
  std::vector<int> signature;
  bool is_variable = false;
  flatbuffers::Offset<schema::Sparsity> sparsity;
};

/// Writes a model whose input is its first tensor, and whose output is the result of its last operator.
class Model {
 public:
  flatbuffers::FlatBufferBuilder file;
  /// For the calls that follow: a custom operator's name and options, and intermediate tensors.
  std::pair<std::string, std::vector<uint8_t>> custom;
  std::vector<int> intermediates;

  explicit Model(const Tensor& input) { add(input); }

  int add(const Tensor& tensor, std::string_view data = {}) {
    const std::vector<uint8_t> bytes(data.begin(), data.end());
    buffers_.push_back(schema::CreateBufferDirect(file, &bytes));
    const auto quantization =
        schema::CreateQuantizationDirect(file, &tensor.scales, &tensor.zero_points, 0, tensor.axis);
    tensors_.push_back(schema::CreateTensorDirect(file, &tensor.shape, tensor.type, buffers_.size() - 1,
                                                  tensor.name.c_str(), quantization, tensor.is_variable,
                                                  tensor.sparsity, &tensor.signature));
    return static_cast<int>(tensors_.size()) - 1;
  }
  int add_floats(const std::vector<int>& shape, const std::vector<double>& values) {
    return add({"weights", shape}, floats({std::ssize(values)}, values).bytes());
  }
  int add_integers(const std::vector<int>& shape, const std::vector<double>& values) {
    return add({"integers", shape, TensorType::INT32}, Array::of(DType::int32, {std::ssize(values)}, values).bytes());
  }

  template <class Options = void>
  int call(Builtin code, const std::vector<int>& inputs, flatbuffers::Offset<Options> options = {},
           const Tensor& result = {"y"}, const std::vector<Tensor>& further = {}) {
    std::vector<int> results = outputs_ = {add(result)};
    for (const Tensor& tensor : further) results.push_back(add(tensor));
    effect(code, inputs, options, results);
    return results[0];
  }

  /// An operator that leaves the subgraph's outputs as they are.
  template <class Options = void>
  void effect(Builtin code, const std::vector<int>& inputs, flatbuffers::Offset<Options> options = {},
              const std::vector<int>& results = {}) {
    codes_.push_back(schema::CreateOperatorCodeDirect(file, 0, custom.first.c_str(), code));
    operators_.push_back(schema::CreateOperatorDirect(
        file, codes_.size() - 1, &inputs, &results, schema::OptionsTraits<Options>::enum_value, options.Union(),
        custom.second.empty() ? nullptr : &custom.second, intermediates.empty() ? nullptr : &intermediates));
  }

  void set_outputs(const std::vector<int>& outputs) { outputs_ = outputs; }

  /// Ends a subgraph, and starts another with these inputs.
  void next_subgraph(const std::vector<Tensor>& inputs) {
    subgraphs_.push_back(schema::CreateSubgraphDirect(file, &tensors_, &inputs_, &outputs_, &operators_));
    tensors_.clear();
    operators_.clear();
    inputs_ = outputs_ = {};
    for (const Tensor& input : inputs) inputs_.push_back(add(input));
  }

  /// Names the input and the result of the last call.
  void add_signature(const char* key, const char* input, const char* output) {
    const Offsets<schema::TensorName> inputs{schema::CreateTensorNameDirect(file, input, 0)},
        outputs{schema::CreateTensorNameDirect(file, output, outputs_[0])};
    signatures_.push_back(schema::CreateSignatureDirect(file, &inputs, &outputs, key));
  }

  std::string bytes() {
    next_subgraph({});
    schema::FinishModelBuffer(file, schema::CreateModelDirect(file, 3, &codes_, &subgraphs_, &buffers_, &signatures_));
    return {reinterpret_cast<const char*>(file.GetBufferPointer()), file.GetSize()};
  }
  graph::Graph load(const ImportOptions& options = {}) { return import_bytes("net.tflite", bytes(), options); }
  std::string error(const ImportOptions& options = {}) {
    return error_of([&] { load(options); });
  }

 private:
  Offsets<schema::Buffer> buffers_{schema::CreateBuffer(file)};
  Offsets<schema::Tensor> tensors_;
  Offsets<schema::OperatorCode> codes_;
  Offsets<schema::Operator> operators_;
  Offsets<schema::Signature> signatures_;
  Offsets<schema::Subgraph> subgraphs_;
  std::vector<int> inputs_{0}, outputs_;
};

inline Array int8s(const Shape& shape, const std::vector<double>& values) {
  return Array::of(DType::int8, shape, values);
}

}  // namespace convmill::tflite_model
