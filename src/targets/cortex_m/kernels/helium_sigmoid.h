#pragma once

#include "graph/ops.h"
#include "targets/cortex_m/asm/assembly.h"

namespace convmill::cortex_m {

/// An LSTM's logistic function or tanh of at least 8 values, in lanes of 16 bits.
///   kernel(x, out)
MicroKernel helium_sigmoid(const graph::Sigmoid& op, int64_t count);

}  // namespace convmill::cortex_m
