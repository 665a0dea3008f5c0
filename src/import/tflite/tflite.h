#pragma once

#include <string_view>

#include "import/common/budget.h"
#include "import/import.h"

namespace convmill::importer::tflite {

/// Translates the first subgraph of a .tflite file.
graph::Graph translate(std::string_view bytes, const ImportOptions& options, Budget& budget);

}  // namespace convmill::importer::tflite
