#pragma once

#include "lower/builder.h"

/// The layers that choose positions by their values.
namespace convmill {

ir::Block lower_top_k(KernelBuilder& builder, const graph::TopK& op);
ir::Block lower_suppress(KernelBuilder& builder, const graph::Suppress& op);

}  // namespace convmill
