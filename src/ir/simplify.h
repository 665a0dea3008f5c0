#pragma once

#include "ir/linear.h"

namespace convmill::ir {

/// Folds constants, puts indices in linear form, and settles whatever the scope's ranges decide: minima, conditions,
/// quotients and checked axes.
Expr simplify(const Expr& expr, const Scope& scope = {});

/// The same for every expression. It also drops statements that do nothing, among them the addition of a product with
/// the constant zero: a tap on padding contributes nothing, whatever its weight. Loops of one iteration stay.
Block simplify(Block block, const Scope& scope = {});

/// Writes out the loops that are marked as unrolled or run once, unless they are bound, and simplifies.
Block expand_unrolled(Block block, const Scope& scope = {});

/// The number of elements between the start of the buffer and `ref`.
Linear flat_offset(const Ref& ref, const Scope& scope);

}  // namespace convmill::ir
