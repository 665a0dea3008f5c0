#pragma once

#include "import/onnx/node.h"

/// The operators that are computed at compile time. Exporters use them to work out shapes and paddings.
namespace convmill::importer::onnx {

ValueId constant(Node& node);
ValueId constant_of_shape(Node& node);
ValueId shape_of(Node& node);
ValueId gather(Node& node);
ValueId slice(Node& node);
ValueId concat(Node& node);

/// Casts a constant of any type.
ValueId cast_constant(Node& node, DType dtype);
/// Combines two integer constants of the same shape, or of which one has a single element.
ValueId integer_arithmetic(Node& node, graph::Binary::Kind kind, ValueId a, ValueId b);

}  // namespace convmill::importer::onnx
