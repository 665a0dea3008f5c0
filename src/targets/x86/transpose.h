#pragma once

#include "targets/x86/isa.h"

namespace convmill::x86 {

constexpr int64_t transpose_side = 8;

/// to[row, column] = from[column, row], for a block of floats with at most `transpose_side` rows and columns.
ir::Instruction transpose_block(int64_t rows, int64_t columns);

}  // namespace convmill::x86
