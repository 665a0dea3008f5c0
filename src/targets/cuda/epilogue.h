#pragma once

#include "emit/launch.h"
#include "graph/type.h"

namespace convmill::cuda {

/// A kernel that shows a convolution's result, `out`, to a user's function: `epilogue(pixel, channel, values)`, once
/// for each run of neighbouring channels. Floats are widened to float32.
Launch epilogue_launch(const graph::TensorType& result);

}  // namespace convmill::cuda
