#pragma once

#include "import/tflite/operators.h"

/// The operators that choose boxes. Their results have a fixed size, are zero where there is no box, and end in a
/// count.
namespace convmill::importer::tflite {

ValueId detection_post_process(Operator& op);
ValueId non_max_suppression(Operator& op);

}  // namespace convmill::importer::tflite
