#pragma once

#include "targets/target.h"

namespace convmill::arm64 {

/// Each has all the instructions of those before it.
std::vector<Target> arm64_targets();

}  // namespace convmill::arm64
