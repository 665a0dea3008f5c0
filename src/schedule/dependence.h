#pragma once

#include "ir/bounds.h"

namespace convmill::ir {

/// The name of a buffer through which one iteration of the loop may affect another, unless there provably is none.
std::optional<std::string> carried_buffer(const For& loop, const Scope& scope);

/// Whether the block changes outside buffers only by one kind of Reduce, so that its runs can come in any order.
bool only_reduces(const Block& block);

}  // namespace convmill::ir
