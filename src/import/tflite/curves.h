#pragma once

#include <functional>

#include "import/tflite/operators.h"

namespace convmill::importer::tflite {

using RealFunction = std::function<float(float)>;

/// LOGISTIC or TANH of int16 data, with the straight pieces between which TFLite's kernels interpolate.
ValueId int16_sigmoid(Operator& op, bool is_tanh);
graph::Curve sigmoid_curve(float scale, bool is_tanh);
/// The same for the functions whose pieces TFLite fits to the data's range.
ValueId int16_curve(Operator& op, const RealFunction& function);

}  // namespace convmill::importer::tflite
