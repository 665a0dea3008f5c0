#include "graph/bands.h"
#include "targets/cortex_m/conv_plan.h"
#include "targets/cortex_m/schedules.h"

namespace convmill::cortex_m {
namespace {

/// A rough figure. It matters most for how it changes when the layer is cut into bands.
double layer_cycles(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  // The call of its kernel, whose code comes from flash.
  constexpr double start = 2 * Machine::call + 20 * Machine::line_fetch;
  const double speed = machine.isa == Isa::helium ? 3 : machine.isa == Isa::dsp ? 1 : 0.4;
  const graph::TensorType& data = graph.type(layer.head().inputs[0]);
  if (!is_conv(graph, layer)) {
    const int64_t elements = element_count(graph.type(layer.output()).shape);
    return start + static_cast<double>(element_count(data.shape) + 4 * elements) / speed;
  }
  const ConvShape shape = ConvShape::of(graph, layer.head());
  if (is_float(data.dtype))
    return start + static_cast<double>(shape.macs() * 3 + graph.type(layer.head().inputs[1]).bytes()) / speed;
  if (shape.is_channelwise()) return start + depthwise_cycles(machine, shape);
  return start + ConvPlan::best(machine, Engine::of(machine.isa, data.dtype, {-127, 127}), graph, layer).cycles;
}

}  // namespace

graph::ChainCosts chain_costs(const Machine& machine) {
  const auto of_layer = std::bind_front(layer_cycles, machine);
  const auto of_bands = [=](const graph::Graph& graph, const graph::Layer& layer, int64_t rows) {
    const graph::Band band = band_of(graph, layer, rows);
    return std::max(static_cast<double>(band.layer.bands) * of_layer(band.graph, band.layer) - of_layer(graph, layer),
                    static_cast<double>(band.layer.bands) * Machine::call);
  };
  return {.of_bands = of_bands, .of_layer = of_layer};
}

}  // namespace convmill::cortex_m
