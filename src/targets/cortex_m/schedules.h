#pragma once

#include "lower/conv.h"
#include "schedule/schedule.h"
#include "targets/cortex_m/machine.h"
#include "targets/cpu/isa.h"

/// Each may decline, by throwing ir::ScheduleError.
namespace convmill::cortex_m {

/// Any integer convolution or dense layer, as a matrix product of its windows.
Scheduled schedule_windows(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);
/// A channelwise layer, on a line of numbers for each channel.
Scheduled schedule_planes(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);
/// The same on Helium's gathers.
Scheduled schedule_patches(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);
/// The cost model's figure for whichever of the two the core takes.
double depthwise_cycles(const Machine& machine, const ConvShape& given);

/// Of integers. A mean's axes must be neighbours.
Scheduled schedule_pool(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);
Scheduled schedule_mean(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);

/// A layer that only moves runs of integers, and pads them.
Scheduled schedule_copy(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);
/// A layer that has one expression for each element of its result.
Scheduled schedule_elements(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);
/// An LSTM's logistic function or tanh, and a softmax of integers, in Helium's vectors.
Scheduled schedule_sigmoid(const graph::Graph& graph, const graph::Layer& layer);
Scheduled schedule_softmax(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);

/// Helium, as a table of the vector back end, and what its texts need before them.
const cpu::Isa& helium();
std::string helium_prologue();

/// What running in bands costs.
graph::ChainCosts chain_costs(const Machine& machine);

}  // namespace convmill::cortex_m
