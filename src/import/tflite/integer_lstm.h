#pragma once

#include <functional>

#include "import/common/recurrent.h"
#include "import/tflite/operators.h"

namespace convmill::importer::tflite {

/// The real numbers at which an LSTM limits its cell and its projection, unless they are 0.
struct LstmClips {
  float cell, projection;
};

/// An LSTM on int8 data with TFLite's arithmetic, or on int16 data with TFLite Micro's.
LoopValues integer_lstm(Operator& op, ValueId sequence, const Recurrence& how, const LstmClips& clips);

/// `layer` of the data and the weights, with a multiplier that is worked out from the scales wholly in float32.
ValueId with_float_multiplier(Operator& op, ValueId data, ValueId weights, const graph::Element& result,
                              const std::function<ValueId(ValueId, ValueId, const graph::Element&)>& layer);
/// The same for a dense layer.
ValueId scaled_product(Operator& op, ValueId data, ValueId weights, std::optional<ValueId> bias,
                       const graph::Element& result);

}  // namespace convmill::importer::tflite
