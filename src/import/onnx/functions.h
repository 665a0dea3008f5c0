#pragma once

#include "import/onnx/node.h"

/// Activations and other functions of one element that take more than one node of the graph, or have attributes.
namespace convmill::importer::onnx {

ValueId leaky_relu(Node& node);
ValueId prelu(Node& node);
ValueId hard_sigmoid(Node& node);
ValueId elu_of(Node& node);
ValueId celu(Node& node);
ValueId is_nan(Node& node);
ValueId is_infinite(Node& node);
ValueId selu(Node& node);
ValueId softsign(Node& node);
ValueId gelu_of(Node& node);

}  // namespace convmill::importer::onnx
