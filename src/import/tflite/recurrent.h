#pragma once

#include "import/tflite/operators.h"

/// The layers that keep their state in variable tensors.
namespace convmill::importer::tflite {

ValueId lstm_step(Operator& op);
ValueId sequence_lstm(Operator& op);
ValueId bidirectional_lstm(Operator& op);
ValueId rnn_step(Operator& op);
ValueId sequence_rnn(Operator& op);
ValueId bidirectional_rnn(Operator& op);
ValueId svdf(Operator& op);

}  // namespace convmill::importer::tflite
