#pragma once

#include <string_view>

#include "import/onnx/node.h"

namespace convmill::importer::onnx {

/// Adds a node to the graph, and returns its first output.
using Translator = ValueId (*)(Node&);

/// Null for an operator that is not supported.
Translator find_translator(std::string_view op_type);

}  // namespace convmill::importer::onnx
