#pragma once

#include "targets/x86/spelling.h"

/// The instructions that take sums and floats to quantised values and back.
namespace convmill::x86 {

void add_scaling(const Spelling& s, std::vector<ir::Instruction>& all);
/// Stores of bytes that limit the values on the way.
void add_saturating_stores(const Spelling& s, std::vector<ir::Instruction>& all);

}  // namespace convmill::x86
