#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/instruction.h"

namespace convmill::ir {

/// How an instruction does what a loop does, or why it does not.
struct Match {
  /// For each operand. Where a register operand has a value instead of a view, that value, a function of the loop's
  /// variable, has yet to be computed into a register.
  std::vector<Argument> arguments;
  /// Empty on success.
  std::string mismatch;
};

/// Unifies the instruction's meaning with the loop, solving for each operand's first element and strides. Values stand
/// in for register operands only if `leaves_values` is set. `scope` is the one around the loop.
Match unify(const Instruction& instruction, const For& loop, const Scope& scope, bool leaves_values);

}  // namespace convmill::ir
