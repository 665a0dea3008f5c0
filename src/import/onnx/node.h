#pragma once

#include <cstdint>

#include "import/common/attributes.h"
#include "import/common/call.h"
#include "import/common/control.h"
#include "import/common/rows.h"

namespace convmill::importer::onnx {

/// What ONNX's types say about some values, and the graph's do not.
struct Notes {
  /// The tensors of each sequence. In the graph an empty constant stands for it.
  std::map<ValueId, Values> sequences;
  /// For a tensor of a QuantizedType, which that is.
  std::map<ValueId, int64_t> quantized_types;
  VaryingRows rows;
};

/// One node of an ONNX model, with its inputs already in the graph.
struct Node : Call {
  Attributes attributes;
  /// The version of the standard operators that the model uses.
  int64_t opset = 0;
  Notes& notes;
  /// Adds the nodes of the graph that an attribute holds, with these inputs, and gives its outputs.
  std::function<Values(std::string_view, const Values&)> call;

  /// A short list that early opsets give as the attribute `name`, and later ones as input `index`; empty if neither.
  std::vector<int64_t> moved_integers(std::string_view name, size_t index) {
    return optional_input(index) ? integers(index, name) : attributes.integers(name);
  }
  /// The same for a number.
  double moved_scalar(std::string_view name, size_t index, double fallback) {
    const std::optional<ValueId> value = optional_input(index);
    return value ? scalar(*value, name) : attributes.real(name, fallback);
  }
};

}  // namespace convmill::importer::onnx
