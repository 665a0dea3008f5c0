#pragma once

#include <filesystem>
#include <set>

#include "import/common/budget.h"
#include "import/onnx/message.h"

namespace convmill::importer::onnx {

/// The element type with this number in ONNX. Throws ModelError if we lack it.
DType dtype_of(int64_t data_type);
/// The same, or the type that holds a QuantizedType.
DType holder_of(int64_t data_type);

/// Decodes a model's tensors, wherever they keep their data.
class TensorReader {
 public:
  /// External data must lie inside `folder`.
  TensorReader(std::filesystem::path folder, Budget& budget) : folder_{std::move(folder)}, budget_{budget} {}

  /// See QuantizedType for the types that we have no DType for.
  Array read(const Message& tensor);
  Array read_sparse(const Message& sparse);

 private:
  Array read_as(const Message& tensor, DType dtype, const Shape& shape);
  Array read_external(const Message& tensor, DType dtype, const Shape& shape);
  std::filesystem::path locate(std::string_view location) const;

  std::filesystem::path folder_;
  Budget& budget_;
  std::set<std::filesystem::path> external_files_;
};

}  // namespace convmill::importer::onnx
