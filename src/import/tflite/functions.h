#pragma once

#include "import/tflite/operators.h"

/// Functions of one element. On 8-bit data they are tables, filled in as TFLite's kernels would compute each entry.
namespace convmill::importer::tflite {

ValueId unary(Operator& op, graph::Unary::Kind kind);
ValueId gelu_of(Operator& op);
ValueId elu_of(Operator& op);
ValueId rsqrt(Operator& op);
ValueId abs_of(Operator& op);
ValueId prelu(Operator& op);
ValueId leaky_relu(Operator& op);
/// One part of a concatenation, brought to the result's scale.
ValueId rescaled_part(Operator& op, ValueId part);

}  // namespace convmill::importer::tflite
