#pragma once

#include "lower/lower.h"
#include "targets/x86/isa.h"

/// The x86 strategies. Channels lie along the lanes in all of them.
namespace convmill::x86 {

/// Any convolution, as tiles of pixels by output channels.
Lowered schedule_conv(const Isa& isa, const graph::Graph& graph, const graph::Layer& layer);
Lowered schedule_depthwise(const Isa& isa, const graph::Graph& graph, const graph::Layer& layer);
/// Pools and means.
Lowered schedule_reduction(const Isa& isa, const graph::Graph& graph, const graph::Layer& layer);
Lowered schedule_elementwise(const Isa& isa, const graph::Graph& graph, const graph::Layer& layer);

}  // namespace convmill::x86
