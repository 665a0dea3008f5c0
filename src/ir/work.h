#pragma once

#include "ir/bounds.h"

namespace convmill::ir {

/// How many Stores and Reduces a block runs outside its calls. Of two branches, the longer counts.
int64_t plain_steps(const Block& block, const Scope& scope = {});

}  // namespace convmill::ir
