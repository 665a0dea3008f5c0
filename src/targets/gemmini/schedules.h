#pragma once

#include "targets/gemmini/hardware.h"
#include "targets/target.h"

/// Each throws ir::ScheduleError for a layer that the accelerator cannot take.
namespace convmill::gemmini {

/// With `requantizes`, the accelerator also scales the sums, where it can finish the layer on its own.
Scheduled schedule_conv(const Hardware& hardware, bool requantizes, const graph::Graph& graph,
                        const graph::Layer& layer);

Scheduled schedule_max_pool(const Hardware& hardware, const graph::Graph& graph, const graph::Layer& layer);

/// As advice to an instruction: 1 if `index`, which is never negative, is 0.
inline ir::Expr is_zero(const ir::Expr& index) { return ir::cast(DType::int32, ir::less(index, 1)); }

}  // namespace convmill::gemmini
