#pragma once

#include "import/onnx/node.h"

namespace convmill::importer::onnx {

ValueId grid_sample(Node& node);

}  // namespace convmill::importer::onnx
