#pragma once

#include "targets/target.h"

namespace convmill::gemmini {

/// A 64-bit RISC-V core with Berkeley's Gemmini, weight-stationary on int8.
Target gemmini_target(const TargetOptions& options = {});

}  // namespace convmill::gemmini
