#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "import/common/call.h"
#include "import/tflite/file.h"

namespace convmill::importer::tflite {

/// One operator of a TFLite model, with its inputs already in the graph.
struct Operator : Call {
  const schema::Operator& stored;
  /// What the model declares for the result.
  const schema::Tensor& output;
};

/// Adds an operator to the graph, and returns its result.
using Translator = ValueId (*)(Operator&);

/// Null for a kind of operator that is not supported.
Translator find_translator(std::string_view kind);

}  // namespace convmill::importer::tflite
