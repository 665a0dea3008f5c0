#pragma once

#include <string_view>

#include "import/common/budget.h"
#include "import/import.h"

namespace convmill::importer::tflite {

/// Translates the subgraph of a .tflite file's only signature, or of the one that the options name; without any, the
/// first.
graph::Graph translate(std::string_view bytes, const ImportOptions& options, Budget& budget);

}  // namespace convmill::importer::tflite
