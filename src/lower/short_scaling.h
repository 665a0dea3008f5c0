#pragma once

#include "lower/builder.h"

namespace convmill {

/// What `conv_result` gives, in fewer steps. There is none unless the weights prove that no step overflows.
std::optional<ir::Expr> scaled_shortly(KernelBuilder& builder, const ir::Expr& sum, const ir::Expr& k,
                                       ShortScaling form);

/// What a core's quick multiplication gives.
enum class Multiplies : uint8_t { lower_halves, upper_halves, rounded_halves };

/// The same kernel, with each scaling by a constant in the fewest such steps that are exact for its operand's range.
ir::Kernel with_short_scalings(ir::Kernel kernel, Multiplies multiplies);

/// An int32 over 2^-left, for `left` in [-31, 0], with ties rounded up.
ir::Expr shift_rounding_up(const ir::Expr& value, const ir::Expr& left);

}  // namespace convmill
