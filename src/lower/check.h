#pragma once

#include "lower/builder.h"

namespace convmill {

ir::Block lower_check(KernelBuilder& builder, const graph::Check& op);

}  // namespace convmill
