#include "targets/cpu/strategies.h"

#include "lower/winograd.h"
#include "targets/cpu/schedules.h"

namespace convmill::cpu {
namespace {

bool is_reduction(const graph::Graph&, const graph::Layer& layer) {
  return graph::is_any<graph::Pool2d, graph::Mean, graph::Reduction>(layer.head().op);
}

/// Whether the floats that make one result lie side by side, and fill a vector.
bool works_along_rows(const graph::Graph& graph, const graph::Layer& layer) {
  const graph::Node& node = layer.head();
  const graph::TensorType& data = graph.type(node.inputs[0]);
  if (data.dtype != DType::float32 || data.shape.empty() || data.shape.back() < 8) return false;
  if (const auto* softmax = std::get_if<graph::Softmax>(&node.op)) return softmax->axis + 1 == std::ssize(data.shape);
  const graph::TensorType& result = graph.type(node.output);
  return graph::is_any<graph::Mean, graph::Reduction>(node.op) && result.dtype == data.dtype &&
         result.shape.back() == 1;
}

bool is_softmax_of_columns(const graph::Graph& graph, const graph::Layer& layer) {
  const auto* softmax = std::get_if<graph::Softmax>(&layer.head().op);
  const graph::TensorType& result = graph.type(layer.output());
  return softmax != nullptr && is_float(result.dtype) && strides_of(result.shape)[softmax->axis] > 1;
}

/// Whether its plain loops are a nest over the result, whose elements it finds one by one.
bool is_movement(const graph::Graph&, const graph::Layer& layer) {
  return graph::is_any<graph::Concat, graph::Gather, graph::Transpose, graph::Bilinear, graph::Pad>(layer.head().op) ||
         graph::is_elementwise(layer.head().op);
}

bool is_elementwise(const graph::Graph&, const graph::Layer& layer) { return graph::is_elementwise(layer.head().op); }

bool is_pad(const graph::Graph&, const graph::Layer& layer) { return graph::is_any<graph::Pad>(layer.head().op); }

bool is_transpose(const graph::Graph&, const graph::Layer& layer) {
  return std::holds_alternative<graph::Transpose>(layer.head().op);
}

/// Depthwise, with a multiplier that is too small to fill a vector and that an instruction can repeat lanes by.
bool has_channels_apart(const graph::Graph& graph, const graph::Layer& layer) {
  return is_channelwise(graph, layer) && 4 % ConvShape::of(graph, layer.head()).out_channels == 0;
}

/// Several groups of floats fill a vector, each with as many inputs as outputs.
bool has_narrow_groups(int64_t lanes, const graph::Graph& graph, const graph::Layer& layer) {
  if (!is_conv(graph, layer) || graph.type(layer.head().inputs[0]).dtype != DType::float32) return false;
  const ConvShape shape = ConvShape::of(graph, layer.head());
  return shape.op.groups > 1 && shape.in_channels > 1 && shape.in_channels == shape.out_channels &&
         lanes / 2 % shape.in_channels == 0;
}

bool has_columns_of_bytes(const graph::Graph& graph, const graph::Layer& layer) {
  if (!is_channelwise(graph, layer)) return false;
  const ConvShape shape = ConvShape::of(graph, layer.head());
  return shape.is_depthwise() && shape.taps_down > 1 && shape.taps_across <= most_unrolled_taps &&
         multiplies_bytes(graph, layer.head());
}

bool is_3x3(const graph::Graph& graph, const graph::Layer& layer) {
  return is_conv(graph, layer) && suits_winograd(graph, layer.head(), 2);
}

std::vector<Strategy> strategies(const Isa& isa, const TargetOptions& options) {
  const auto on = [&](auto schedule, bool by_lane = false) {
    return std::bind_front(schedule, Machine{isa, options.threads, Choice::numbered(options.tile), by_lane});
  };
  std::vector<Strategy> all{{"depthwise", has_channels_apart, on(schedule_depthwise)},
                            {"depthwise sums", has_channels_apart, on(schedule_depthwise, true)},
                            {"narrow groups", std::bind_front(has_narrow_groups, isa.lanes), on(schedule_depthwise)},
                            {"tiles", is_conv, on(schedule_conv)},
                            {"tiles of sums", is_conv, on(schedule_conv, true)},
                            {"rows", works_along_rows, on(schedule_rows)},
                            {"columns", is_softmax_of_columns, on(schedule_columns)},
                            {"reduction", is_reduction, on(schedule_reduction)},
                            {"elementwise", is_elementwise, on(schedule_elementwise)},
                            {"pad", is_pad, on(schedule_pad)},
                            {"transpose", is_transpose, on(schedule_transpose)}};
  if (options.threads > 1) all.push_back({"shared loops", is_movement, on(schedule_shared)});
  if (isa.dot_down) all.insert(all.begin(), {"depthwise bytes", has_columns_of_bytes, on(schedule_depthwise_bytes)});
  // Its weights are up to four times as large, and it needs more scratch.
  if (options.optimize == Optimize::speed) all.insert(all.begin(), {"winograd", is_3x3, on(schedule_winograd)});
  return all;
}

}  // namespace

Target vector_target(const Isa& isa, const TargetOptions& options) {
  return {.name = isa.name,
          .alignment = 64,
          .instructions = isa.instructions,
          .strategies = strategies(isa, options),
          .has_threads = true,
          .cache_bytes = 6 * isa.core.l2_bytes,  // twice the whole of L2
          .choices = Choice::count,
          .chain_costs = chain_costs(isa.core, options.threads)};
}

}  // namespace convmill::cpu
