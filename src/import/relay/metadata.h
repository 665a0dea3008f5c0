#pragma once

#include <string_view>
#include <vector>

#include "import/common/budget.h"

namespace convmill::importer::relay {

/// The tables of `meta[relay.Constant]` and `meta[runtime.BoxInt]`.
struct Metadata {
  std::vector<Array> constants;
  std::vector<int64_t> integers;
};

/// Reads the JSON of a `#[metadata]` section. Throws ModelError.
Metadata parse_metadata(std::string_view text, Budget& budget);

}  // namespace convmill::importer::relay
