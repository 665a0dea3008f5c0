#pragma once

#include "import/onnx/node.h"

namespace convmill::importer::onnx {

ValueId einsum(Node& node);

}  // namespace convmill::importer::onnx
