#pragma once

#include "ir/stmt.h"

namespace convmill::cortex_m {

/// The most stack that the run function and this kernel take together, when gcc or clang builds them at -O2.
int64_t stack_bound(const ir::Kernel& kernel);

}  // namespace convmill::cortex_m
