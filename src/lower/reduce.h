#pragma once

#include "lower/builder.h"

namespace convmill {

/// The stored mean of `count` values, from their sum without zero points.
ir::Expr mean_of_sum(const KernelBuilder& builder, const ir::Expr& sum, int64_t count);
/// The stored average of the window at (y, x), from the sum of its stored values.
ir::Expr pool_average(const KernelBuilder& builder, const graph::Pool2d& op, const ir::Expr& sum, const ir::Expr& y,
                      const ir::Expr& x);

ir::Block lower_pool(KernelBuilder& builder, const graph::Pool2d& op);
ir::Block lower_mean(KernelBuilder& builder, const graph::Mean& op);
ir::Block lower_reduction(KernelBuilder& builder, const graph::Reduction& op);

}  // namespace convmill
