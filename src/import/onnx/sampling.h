#pragma once

#include "import/onnx/node.h"

/// The operators that read an image at coordinates that come at run time, and one that makes such coordinates.
namespace convmill::importer::onnx {

ValueId grid_sample(Node& node);
ValueId affine_grid(Node& node);
ValueId roi_align(Node& node);
ValueId deform_conv(Node& node);

}  // namespace convmill::importer::onnx
