#pragma once

#include "targets/x86/isa.h"

namespace convmill::x86 {

/// The most floats that one instruction sums, or searches for the largest.
constexpr int64_t longest_run = 64;

/// Adds those instructions, for each length.
void add_run_reductions(std::vector<ir::Instruction>& all);

}  // namespace convmill::x86
