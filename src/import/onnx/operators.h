#pragma once

#include <map>
#include <string_view>

#include "import/onnx/node.h"

namespace convmill::importer::onnx {

/// Adds a node to the graph, and returns its first output. An attribute that it does not read is refused.
using Translator = ValueId (*)(Node&);

/// Every supported operator, by name.
const std::map<std::string_view, Translator>& operator_table();

/// Null for an operator that is not supported.
Translator find_translator(std::string_view op_type);

}  // namespace convmill::importer::onnx
