#pragma once

#include "import/onnx/node.h"

namespace convmill::importer::onnx {

/// Resize, and the older Upsample.
ValueId resize(Node& node);

}  // namespace convmill::importer::onnx
