#pragma once

#include "lower/builder.h"

namespace convmill {

/// What `conv_result` gives, in fewer steps. There is none unless the weights prove that no step overflows.
std::optional<ir::Expr> scaled_shortly(KernelBuilder& builder, const ir::Expr& sum, const ir::Expr& k,
                                       ShortScaling form);

}  // namespace convmill
