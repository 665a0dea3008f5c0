#pragma once

#include "import/tflite/operators.h"

/// The operators that reduce whole axes, or normalise by what that gives.
namespace convmill::importer::tflite {

ValueId softmax(Operator& op);
ValueId log_softmax_of(Operator& op);
ValueId reduce_mean(Operator& op);
ValueId reduce_sum(Operator& op);
ValueId reduce_max(Operator& op);
ValueId reduce_min(Operator& op);
ValueId reduce_prod(Operator& op);
ValueId reduce_any(Operator& op);
ValueId reduce_all(Operator& op);
ValueId arg_max(Operator& op);
ValueId arg_min(Operator& op);
ValueId l2_normalization(Operator& op);
ValueId local_response_normalization(Operator& op);

}  // namespace convmill::importer::tflite
