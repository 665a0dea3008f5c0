#pragma once

#include "emit/c_kernel.h"
#include "lower/lower.h"
#include "schedule/schedule.h"
#include "targets/cpu/conv_plan.h"

/// The schedules of vector CPUs. Channels lie along the lanes in all of them.
namespace convmill::cpu {

struct Machine {
  const Isa& isa;
  int threads;
  Choice choice;
  /// If set, only the sums are vectors, and the rest of a convolution's layer is plain C. That can do anything.
  bool finishes_by_lane = false;
};

/// The widest row of a depthwise filter whose taps are written out.
constexpr int64_t most_unrolled_taps = 7;

/// Whether a convolution can multiply bytes of data, as they are stored, by signed bytes of weights.
bool multiplies_bytes(const graph::Graph& graph, const graph::Node& conv);
/// What to subtract from bytes of data, to bring them into the range of the dot's type.
inline int32_t origin_for(const Dot& dot, DType data) { return static_cast<int32_t>(lowest(data) - lowest(dot.data)); }
/// The quickest dot product for a convolution's direct sum. It may take pixels `in_pairs`.
Dot dot_for(const Isa& isa, const graph::Graph& graph, const graph::Node& conv, bool in_pairs = true);

/// Binds the outermost loop that has an iteration for every thread.
void share_outer_loop(ir::Schedule& schedule, const Machine& machine, int64_t work);

/// Any convolution, as tiles of pixels by output channels.
Lowered schedule_conv(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);
/// Declines unless the cost model prefers it to that.
Lowered schedule_winograd(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);
Lowered schedule_depthwise(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);
/// The same on `Isa::dot_down`, for a multiplier of 1.
Lowered schedule_depthwise_bytes(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);
/// Pools, and reductions that keep the last axis.
Lowered schedule_reduction(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);
/// Reductions and softmaxes of floats along the last axis.
Lowered schedule_rows(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);
/// Softmaxes of floats along another axis.
Lowered schedule_columns(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);
/// The plain loops, shared among the threads.
Lowered schedule_shared(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);
Lowered schedule_elementwise(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);
Lowered schedule_pad(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);
Lowered schedule_transpose(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);

}  // namespace convmill::cpu
