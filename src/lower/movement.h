#pragma once

#include "lower/builder.h"

/// The layers that take their values from other places of their input.
namespace convmill {

ir::Block lower_copy(KernelBuilder& builder);
ir::Block lower_transpose(KernelBuilder& builder, const graph::Transpose& op);
ir::Block lower_pad(KernelBuilder& builder, const graph::Pad& op);
ir::Block lower_gather(KernelBuilder& builder, const graph::Gather& op);
ir::Block lower_take(KernelBuilder& builder);
ir::Block lower_concat(KernelBuilder& builder, const graph::Concat& op);
ir::Block lower_bilinear(KernelBuilder& builder, const graph::Bilinear& op);

}  // namespace convmill
