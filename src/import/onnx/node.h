#pragma once

#include <cstdint>

#include "import/common/attributes.h"
#include "import/common/call.h"

namespace convmill::importer::onnx {

/// One node of an ONNX model, with its inputs already in the graph.
struct Node : Call {
  Attributes attributes;
  /// The version of the standard operators that the model uses.
  int64_t opset = 0;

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
