#pragma once

#include "import/onnx/operators.h"

/// The operators that take scales and zero points as inputs.
namespace convmill::importer::onnx {

ValueId quantize_linear(Node& node);
ValueId dynamic_quantize_linear(Node& node);
ValueId dequantize_linear(Node& node);
ValueId qlinear_conv(Node& node);
ValueId conv_integer(Node& node);
ValueId dynamic_quantize_lstm(Node& node);
ValueId qlinear_mat_mul(Node& node);
ValueId mat_mul_integer(Node& node);
ValueId qgemm(Node& node);
ValueId qlinear_concat(Node& node);

/// A float operator between a dequantisation of each operand and a quantisation, which `fuse_quantized` later removes.
/// Each operand is followed by its scale and zero point, and then come the result's.
ValueId in_quantized(Node& node, Translator in_floats, size_t operands);

}  // namespace convmill::importer::onnx
