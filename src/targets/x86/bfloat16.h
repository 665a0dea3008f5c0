#pragma once

#include "targets/x86/spelling.h"

namespace convmill::x86 {

/// The instructions that need AVX-512 BF16, and the others that bfloat16 tensors call for. Unlike their meanings, they
/// take subnormal numbers for zero.
void add_bfloat16(const Spelling& s, std::vector<ir::Instruction>& all);

}  // namespace convmill::x86
