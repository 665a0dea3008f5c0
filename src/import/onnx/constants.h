#pragma once

#include "import/onnx/node.h"

/// The operators that are computed at compile time. Exporters use them to work out shapes and paddings.
namespace convmill::importer::onnx {

ValueId constant(Node& node);
ValueId constant_of_shape(Node& node);
ValueId shape_of(Node& node);
ValueId size_of_data(Node& node);
ValueId range_of(Node& node);

/// Casts a constant of any type.
ValueId cast_constant(Node& node, DType dtype);

}  // namespace convmill::importer::onnx
