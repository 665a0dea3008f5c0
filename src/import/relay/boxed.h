#pragma once

#include <vector>

#include "import/relay/program.h"

namespace convmill::importer::relay {

/// Gives each boxed attribute its value from the metadata's table of `integers`. Where the text has no metadata, the
/// type that TVM notes after a `split` tells where it cuts. Throws ModelError if neither serves.
void unbox_attributes(Program& program, const std::vector<int64_t>& integers);

}  // namespace convmill::importer::relay
