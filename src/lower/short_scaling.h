#pragma once

#include "lower/builder.h"

namespace convmill {

/// What `conv_result` gives, in fewer steps for hardware that has the upper half of a product. There is none unless the
/// weights prove that no step overflows.
std::optional<ir::Expr> scaled_by_upper_half(KernelBuilder& builder, const ir::Expr& sum, const ir::Expr& k);

}  // namespace convmill
