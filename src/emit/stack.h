#pragma once

#include <cstdint>

#include "ir/stmt.h"

namespace convmill {

/// The bytes of stack that a core's calling convention and libraries take.
struct FrameSizes {
  /// Every register that a function may have to save, and the run function's own frame.
  int64_t saved, caller;
  /// The deepest function that a kernel calls if it works on integers, and if it works on floats.
  int64_t integer_callee, float_callee;
};

/// The most stack that the run function and this kernel take together, when gcc or clang builds them at -O2 for a core
/// of 32 bits.
int64_t stack_bound(const FrameSizes& sizes, const ir::Kernel& kernel);

}  // namespace convmill
