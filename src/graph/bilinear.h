#pragma once

#include "graph/ops.h"
#include "support/array.h"

namespace convmill::graph {

/// The reference evaluator's Bilinear, which works on stored values.
Array interpolated(const Array& image, const Bilinear& places);

}  // namespace convmill::graph
