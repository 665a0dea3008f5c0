#pragma once

#include "emit/program.h"

namespace convmill::x86 {

/// Makes the run function fail on a processor that lacks any extension which the dialect's flags turn on.
void add_cpu_check(Dialect& dialect);

}  // namespace convmill::x86
