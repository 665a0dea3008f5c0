#pragma once

#include <string_view>

#include "import/relay/program.h"

namespace convmill::importer::relay {

/// Parses a module, a bare function or bare bindings. Throws a ModelError at a line and a column of `file`.
Program parse(std::string_view text, std::string_view file, Budget& budget);

}  // namespace convmill::importer::relay
