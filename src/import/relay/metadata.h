#pragma once

#include <string_view>
#include <vector>

#include "import/common/budget.h"

namespace convmill::importer::relay {

/// The table of constants in the JSON of a `#[metadata]` section. Throws ModelError.
std::vector<Array> parse_constants(std::string_view text, Budget& budget);

}  // namespace convmill::importer::relay
