#pragma once

#include "lower/builder.h"

namespace convmill {

ir::Block lower_float_rescale(KernelBuilder& builder, const graph::FloatRescale& op);

}  // namespace convmill
