#pragma once

#include "targets/gemmini/hardware.h"
#include "targets/target.h"

/// Each throws ir::ScheduleError for a layer that the accelerator cannot take.
namespace convmill::gemmini {

/// Cuts the plain nest
///
///     for n, y, x, k:
///       sum = bias
///       for ry, rx, c: sum += data * kernel
///       out = requantize(sum)
///
/// into tiles that fit the accelerator's memories. `k_tile` goes before the pixels if that moves fewer bytes.
///
///     for group, n_tile, y_tile, x_tile, k_tile:
///       sum[n, y, x, k] = conv(data, weights, bias)      # all seven loops, on the accelerator
///       for image, y, x, k: out = requantize(sum)        # on the core
///
/// With `requantizes` the call does the last line too, where the accelerator can finish the layer on its own.
Scheduled schedule_conv(const Hardware& hardware, bool requantizes, const graph::Graph& graph,
                        const graph::Layer& layer);

/// Cuts `for n, y, x, c: out = the largest in a window` into
///
///     for n, y_tile, c_tile:
///       out[y, x, c] = pool(data)      # as many whole rows as fit the scratchpad, by `dim` channels
Scheduled schedule_max_pool(const Hardware& hardware, const graph::Graph& graph, const graph::Layer& layer);

/// As advice to an instruction: 1 if `index`, which is never negative, is 0.
inline ir::Expr is_zero(const ir::Expr& index) { return ir::cast(DType::int32, ir::less(index, 1)); }

}  // namespace convmill::gemmini
