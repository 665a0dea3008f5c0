#pragma once

#include <optional>
#include <vector>

#include "targets/target.h"

namespace convmill::x86 {

/// From the slowest to the quickest.
std::vector<Target> x86_targets();
/// The quickest of those that this processor runs, planned for its caches.
const std::optional<Target>& native_target();

}  // namespace convmill::x86
