#pragma once

#include <optional>
#include <set>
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

/// Has the parts of a meaning that are known at compile time compared with the loop's by their values.
struct ByValue {
  /// The comparisons that have succeeded, so that loops with the same constants do not repeat them.
  std::set<std::string>& proven;
  /// The row of a constant that is the operand `table`.
  std::optional<Ref> table;
};
Match unify(const Instruction& instruction, const For& loop, const Scope& scope, const ByValue& by_value);

}  // namespace convmill::ir
