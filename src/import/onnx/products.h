#pragma once

#include "import/onnx/node.h"

/// Matrix products, and the layers that ONNX Runtime's optimiser fuses with their activations.
namespace convmill::importer::onnx {

ValueId gemm(Node& node);
ValueId mat_mul(Node& node);
ValueId fused_conv(Node& node);
ValueId fused_gemm(Node& node);
ValueId fused_mat_mul(Node& node);

/// `value` times a number, unless that is 1.
ValueId scaled(Node& node, ValueId value, double factor);

}  // namespace convmill::importer::onnx
