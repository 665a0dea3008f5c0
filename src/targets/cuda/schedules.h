#pragma once

#include "targets/cuda/gpu.h"

/// Each throws ir::ScheduleError if it cannot take the layer.
namespace convmill::cuda {

/// Convolutions as implicit matrix products, on each generation's tensor cores.
Scheduled schedule_wmma(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer);
Scheduled schedule_mma(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer);
Scheduled schedule_wgmma(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer);
Scheduled schedule_tcgen05(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer);

/// Any convolution, with a few channels of a few pixels for each thread.
Scheduled schedule_direct(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer);

/// A softmax or a mean along the last axis, with a warp for each row.
bool reduces_long_rows(const graph::Graph& graph, const graph::Layer& layer);
Scheduled schedule_rows(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer);

/// A transpose through shared memory, so that both its reads and its writes are of whole lines.
bool moves_last_axis(const graph::Graph& graph, const graph::Layer& layer);
Scheduled schedule_transpose(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer);

/// Gives a thread to each element, or short run of elements, of every nest that is not bound yet.
ir::Kernel spread(const Gpu& gpu, ir::Kernel kernel);

}  // namespace convmill::cuda
