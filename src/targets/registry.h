#pragma once

#include "targets/target.h"

namespace convmill {

const std::vector<Target>& all_targets();
/// `native` is the last target that runs here, on x86 with this processor's caches. A Cortex-M may have any name that
/// -mcpu has for it. Throws UsageError for an unknown name.
const Target& target_named(const std::string& name);
/// Throws UsageError if the target cannot take the options.
Target target_with(const std::string& name, const TargetOptions& options);

}  // namespace convmill
