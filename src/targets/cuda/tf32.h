#pragma once

#include "graph/ops.h"
#include "ir/stmt.h"

namespace convmill::cuda {

/// Rounds a convolution's filter, if it is a float32 constant, to tf32. A weight's error is the same at every pixel, so
/// unlike the data's it does not average out. Each is therefore carried to the next smaller tap on the same channel,
/// where it cancels as far as neighbouring pixels are alike.
ir::Kernel with_tf32_filter(ir::Kernel kernel, const graph::FilterLayout& layout);

}  // namespace convmill::cuda
