#pragma once

#include <string_view>

#include "import/onnx/node.h"

namespace convmill::importer::onnx {

/// How we support one of the standard operators.
struct Operator {
  /// Adds a node to the graph, and returns its first output.
  ValueId (*translate)(Node&) = nullptr;
  /// Whether every input must be known at compile time.
  bool constants_only = false;
};

/// Null for an operator that is not supported.
const Operator* find_operator(std::string_view op_type);

}  // namespace convmill::importer::onnx
