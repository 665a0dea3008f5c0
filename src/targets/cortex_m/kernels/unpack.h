#pragma once

#include "lower/nibbles.h"
#include "targets/cortex_m/asm/assembly.h"

namespace convmill::cortex_m {

/// Expands a row of a table whose weights have 4 bits. Only Helium takes a width above 1, which is 4.
///   kernel(table, out)    where both start on a word
MicroKernel unpack_kernel(Isa isa, const NibbleTable& form);

}  // namespace convmill::cortex_m
