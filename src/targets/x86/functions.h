#pragma once

#include "targets/x86/spelling.h"

namespace convmill::x86 {

/// sqrt, exp, tanh and erf of each lane. The last three are within 1e-6 of their meanings' results, relatively.
void add_functions(const Spelling& s, std::vector<ir::Instruction>& all);

}  // namespace convmill::x86
