#pragma once

#include "cuda/link.h"

namespace cudasim {

/// Marks the lines of the innermost loops that hold a matrix instruction.
void mark_main_loops(std::vector<Line>& lines);

}  // namespace cudasim
