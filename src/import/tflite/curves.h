#pragma once

#include "import/tflite/operators.h"

namespace convmill::importer::tflite {

/// LOGISTIC, TANH or EXP of int16 data, with the straight pieces between which TFLite's kernels interpolate.
ValueId int16_curve(Operator& op, graph::Unary::Kind kind);

}  // namespace convmill::importer::tflite
