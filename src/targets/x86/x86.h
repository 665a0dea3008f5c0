#pragma once

#include "targets/target.h"

namespace convmill::x86 {

Target avx2_target(const TargetOptions& options = {});
Target avx512_target(const TargetOptions& options = {});

}  // namespace convmill::x86
