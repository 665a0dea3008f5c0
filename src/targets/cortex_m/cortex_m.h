#pragma once

#include "targets/target.h"

namespace convmill::cortex_m {

/// cortex-m0, cortex-m4, cortex-m7, cortex-m33 and cortex-m55.
std::vector<Target> cortex_m_targets();

/// For any core under the name that -mcpu has for it, such as "cortex-m3" or "cortex-m33+nodsp".
std::optional<Target> cortex_m_target(const std::string& name);

}  // namespace convmill::cortex_m
