#pragma once

#include "ir/bounds.h"

/// Expressions that are known at compile time: they read only constants and the variables of loops.
namespace convmill::ir {

bool is_known(const Expr& expr);

/// The variables in an expression, from that of the outermost loop.
std::vector<Var> vars_in(const Expr& expr, const Scope& scope);

/// The value for every iteration, with an axis for each of the loops. Where a short tail is covered in full, what lies
/// outside a constant reads as zero.
Array values_of(const Expr& expr, std::span<const Var> vars, const Scope& scope);

/// Whether two expressions of one integer type are equal in every iteration.
bool always_equal(const Expr& a, const Expr& b, const Scope& scope);

}  // namespace convmill::ir
