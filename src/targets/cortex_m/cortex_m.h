#pragma once

#include "targets/target.h"

namespace convmill::cortex_m {

/// cortex-m0, cortex-m4, cortex-m7, cortex-m33 and cortex-m55.
std::vector<Target> cortex_m_targets();

}  // namespace convmill::cortex_m
