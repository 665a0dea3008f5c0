#pragma once

#include "lower/builder.h"

namespace convmill {

/// What `conv_result` gives, in fewer steps. There is none unless the weights prove that no step overflows.
std::optional<ir::Expr> scaled_shortly(KernelBuilder& builder, const ir::Expr& sum, const ir::Expr& k,
                                       ShortScaling form);

/// An int32 over 2^-left, for `left` in [-31, 0], with ties rounded up.
ir::Expr shift_rounding_up(const ir::Expr& value, const ir::Expr& left);

}  // namespace convmill
