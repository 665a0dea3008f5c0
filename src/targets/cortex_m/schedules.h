#pragma once

#include "targets/cortex_m/context.h"

/// Each may decline, by throwing ir::ScheduleError.
namespace convmill::cortex_m {

/// Any integer convolution or dense layer, as a matrix product of its windows.
Lowered schedule_conv(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);

/// A channelwise layer, on a line of int16 for each channel.
Lowered schedule_planes(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);
/// The same on Helium's gathers.
Lowered schedule_patches(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);

bool is_float_conv(const graph::Graph& graph, const graph::Layer& layer);
Scheduled schedule_floats(const graph::Graph& graph, const graph::Layer& layer);

bool is_integer_pool(const graph::Graph& graph, const graph::Layer& layer);
Lowered schedule_pool(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);
bool is_integer_mean(const graph::Graph& graph, const graph::Layer& layer);
Lowered schedule_mean(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);

bool is_addition(const graph::Graph& graph, const graph::Layer& layer);
Lowered schedule_addition(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer);

}  // namespace convmill::cortex_m
