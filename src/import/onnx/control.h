#pragma once

#include "import/onnx/node.h"

/// Branches, loops, and the sequences that they build.
namespace convmill::importer::onnx {

ValueId if_then(Node& node);
ValueId loop(Node& node);
ValueId scan_of(Node& node);

ValueId sequence_empty(Node& node);
ValueId sequence_construct(Node& node);
ValueId sequence_at(Node& node);
ValueId sequence_insert(Node& node);
ValueId sequence_erase(Node& node);
ValueId sequence_length(Node& node);
ValueId split_to_sequence(Node& node);
ValueId concat_from_sequence(Node& node);

}  // namespace convmill::importer::onnx
