#pragma once

#include "import/onnx/node.h"

/// The operators of detection heads, which rank, pick and place by indices.
namespace convmill::importer::onnx {

ValueId top_k_of(Node& node);
ValueId non_max_suppression(Node& node);
ValueId gather_elements(Node& node);
ValueId gather_nd(Node& node);
ValueId scatter_elements(Node& node);
ValueId scatter_nd(Node& node);
ValueId one_hot_of(Node& node);
ValueId cum_sum(Node& node);
ValueId trilu(Node& node);

}  // namespace convmill::importer::onnx
