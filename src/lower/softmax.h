#pragma once

#include "lower/builder.h"

namespace convmill {

ir::Block lower_softmax(KernelBuilder& builder, const graph::Softmax& op);

}  // namespace convmill
