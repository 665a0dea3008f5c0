#pragma once

#include <span>
#include <string_view>

#include "ir/instruction.h"

namespace convmill::ir {

/// Reads a kernel as `to_string` prints it; `#` starts a comment. Calls may name the given instructions, and buffers
/// may lie in their operands' memories. Throws ModelError with the line at fault.
Kernel parse_kernel(std::string_view text, std::span<const Instruction> instructions = {});

}  // namespace convmill::ir
