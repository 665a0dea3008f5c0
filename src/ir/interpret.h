#pragma once

#include <map>
#include <string>

#include "ir/stmt.h"

namespace convmill::ir {

/// Runs a block, with calls replaced by their meanings. `arrays` holds, by name, each buffer that is neither a constant
/// nor allocated inside, and is written in place. Allocations start full of junk, and an index outside its axis throws
/// InternalError.
void interpret(const Block& block, const std::map<std::string, Array>& arrays);

}  // namespace convmill::ir
