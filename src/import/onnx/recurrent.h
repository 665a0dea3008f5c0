#pragma once

#include "import/onnx/node.h"

namespace convmill::importer::onnx {

ValueId lstm_of(Node& node);
ValueId gru_of(Node& node);
ValueId rnn_of(Node& node);

/// How many numbers the activation function of this name takes, and that function of the data. Recurrent layers and
/// ONNX Runtime's fused operators name their activations so. A number that is not given has the operator's default.
size_t parameter_count(const std::string& activation);
ValueId named_activation(Node& node, const std::string& name, ValueId data, const std::vector<double>& parameters);

}  // namespace convmill::importer::onnx
