#pragma once

#include "targets/cpu/isa.h"

namespace convmill::cpu {

/// The C types of one register, and the C functions of whole registers in which `function_helpers` are written.
struct Vocabulary {
  std::string floats, integers;
  /// Of floats. `min` and `max` pass on a NaN in their second operand, and `fma` is a * b + c.
  std::string splat, subtract, multiply, divide, fma, min, max;
  /// Of integers. `shift_left` is by a number, and `shift_right` by a register.
  std::string splat_integer, add_integers, subtract_integers, shift_left, shift_right;
  /// The same bits as the other type.
  std::string as_integers, as_floats;
};

/// "exp", "logistic", "tanh" or "erf", if the operation is one of them.
std::optional<std::string> function_name(const VectorOp& op);
/// The definition of `@NAME` for one register, and of what that calls. It is within 1e-6 of its meaning, relatively.
std::vector<std::string> function_helpers(const std::string& name, const Vocabulary& words);

}  // namespace convmill::cpu
