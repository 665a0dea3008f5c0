#pragma once

#include "lower/quantized.h"

namespace convmill {

/// The stored sum or difference of two unpacked, quantised values.
ir::Expr quantized_sum(ir::Op op, const ir::Expr& a, const graph::Element& a_type, const ir::Expr& b,
                       const graph::Element& b_type, const graph::Element& result);

/// The square of their difference, in steps of the result. It has yet to be saturated.
ir::Expr quantized_squared_difference(const ir::Expr& a, const graph::Element& a_type, const ir::Expr& b,
                                      const graph::Element& b_type, const graph::Element& result);

}  // namespace convmill
