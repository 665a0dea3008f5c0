#pragma once

#include "import/onnx/node.h"

/// The operators that reduce whole axes, or normalise by what that gives.
namespace convmill::importer::onnx {

ValueId softmax(Node& node);
ValueId log_softmax_of(Node& node);
ValueId reduce_mean(Node& node);
ValueId reduce_sum(Node& node);
ValueId reduce_max(Node& node);
ValueId reduce_min(Node& node);
ValueId reduce_prod(Node& node);
ValueId reduce_l1(Node& node);
ValueId reduce_l2(Node& node);
ValueId reduce_sum_square(Node& node);
ValueId reduce_log_sum_exp(Node& node);
ValueId arg_max(Node& node);
ValueId arg_min(Node& node);
ValueId batch_normalization(Node& node);
ValueId layer_normalization(Node& node);
ValueId rms_normalization(Node& node);
ValueId instance_normalization(Node& node);
ValueId group_normalization(Node& node);
ValueId lp_normalization(Node& node);
ValueId lrn(Node& node);

}  // namespace convmill::importer::onnx
