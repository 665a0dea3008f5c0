#pragma once

#include "import/onnx/node.h"

/// The operators that reshape, pick and join.
namespace convmill::importer::onnx {

ValueId reshape(Node& node);
ValueId flatten(Node& node);
ValueId squeeze(Node& node);
ValueId unsqueeze(Node& node);
ValueId transpose(Node& node);
ValueId pad_axes(Node& node);
ValueId gather(Node& node);
ValueId slice(Node& node);
ValueId concat_all(Node& node);
ValueId split_all(Node& node);
ValueId expand_to(Node& node);
ValueId to_space(Node& node);
ValueId to_depth(Node& node);
ValueId tile_of(Node& node);

}  // namespace convmill::importer::onnx
