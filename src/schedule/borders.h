#pragma once

#include "ir/stmt.h"

namespace convmill::ir {

/// Moves the tests for padding that depend on none of the block's loops out of its loads, into an If around it.
Block hoist_checks(Block block);

}  // namespace convmill::ir
