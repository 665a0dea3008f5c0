#pragma once

#include <string_view>

#include "import/common/budget.h"
#include "import/import.h"

namespace convmill::importer::relay {

/// Translates Relay text. Errors give `file` with a line and a column.
graph::Graph translate(std::string_view text, std::string_view file, const ImportOptions& options, Budget& budget);

}  // namespace convmill::importer::relay
