#pragma once

#include "import/relay/operators.h"

/// The operators that reduce whole axes, or normalise by what that gives.
namespace convmill::importer::relay {

ValueId reduced(Node& node, graph::Reduction::Kind kind);
ValueId softmax(Node& node);
ValueId log_softmax_of(Node& node);
ValueId reduce_mean(Node& node);
ValueId reduce_min(Node& node);
ValueId arg_min(Node& node);
ValueId batch_normalization(Node& node);
ValueId layer_normalization(Node& node);
ValueId instance_normalization(Node& node);
ValueId group_normalization(Node& node);
ValueId lrn(Node& node);

}  // namespace convmill::importer::relay
