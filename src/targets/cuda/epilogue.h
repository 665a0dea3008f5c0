#pragma once

#include "targets/target.h"

/// A user's function, `epilogue(pixel, channel, values)`, is called once for each run of neighbouring channels in a
/// convolution's result, `out`. Floats are widened to float32.
namespace convmill::cuda {

/// How many channels it is meant to get at once.
int64_t shown_run(const graph::TensorType& result);

/// Follows each store to `out` by the calls for what was stored, in the same thread and from its registers.
ir::Block calling_epilogue(ir::Block block);

/// `fused` is the convolution, as scheduled with those calls.
Epilogue make_epilogue(const Scheduled& fused, const graph::TensorType& result);

}  // namespace convmill::cuda
