#pragma once

#include "lower/builder.h"

namespace convmill {

ir::Block lower_sigmoid(KernelBuilder& builder, const graph::Sigmoid& op);

}  // namespace convmill
