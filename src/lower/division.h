#pragma once

#include "lower/builder.h"

/// Division of quantised numbers, which multiplies by a reciprocal that Newton steps find.
namespace convmill {

/// Runs `last` with the new scalar `inverse` set to 1 / (2 * half), for a `half` in [1/2, 1). Both are in Q31.
ir::Block with_reciprocal(const ir::Ref& inverse, const ir::Expr& half, ir::Stmt last);

/// A layer whose head is a quantised `divide`.
ir::Block lower_quotient(KernelBuilder& builder);
ir::Block lower_normalize(KernelBuilder& builder);

}  // namespace convmill
