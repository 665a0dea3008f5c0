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
ir::Block lower_unfold(KernelBuilder& builder, const graph::Unfold& op);
ir::Block lower_scatter(KernelBuilder& builder, const graph::Scatter& op);
ir::Block lower_stack(KernelBuilder& builder, const graph::Stack& op);
ir::Block lower_append(KernelBuilder& builder, const graph::Append& op);

}  // namespace convmill
