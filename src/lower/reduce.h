#pragma once

#include "lower/builder.h"

namespace convmill {

ir::Block lower_pool(KernelBuilder& builder, const graph::Pool2d& op);
ir::Block lower_mean(KernelBuilder& builder, const graph::Mean& op);
ir::Block lower_reduction(KernelBuilder& builder, const graph::Reduction& op);

}  // namespace convmill
