#include "targets/gemmini/shared_scale.h"

#include <algorithm>
#include <cmath>

#include "lower/quantized.h"
#include "schedule/schedule.h"

namespace convmill::gemmini {
namespace {

using ir::ScheduleError;

/// The spread that we assume of a layer's inputs, and the error in one channel of its result that then draws a warning.
/// Both are in steps of their own type.
constexpr double typical_input = 32, ruinous_error = 4;

/// Whether the layer needs ReLU, beyond the saturation that every read-out has.
bool needs_relu(const graph::Layer& layer, const graph::Element& result) {
  const auto stored = [&](float bound) { return ir::as_integer(quantize(ir::real(DType::float32, bound), result)); };
  if (layer.nodes.size() == 1) return false;
  const auto* clamp = std::get_if<graph::Clamp>(&layer.nodes[1].op);
  if (clamp == nullptr || layer.nodes.size() > 2)
    throw ScheduleError{"requantize",
                        "the core must visit every result anyway, for the operators after the convolution"};
  if (stored(clamp->high) != INT8_MAX || (stored(clamp->low) != INT8_MIN && stored(clamp->low) != 0))
    throw ScheduleError{"requantize", "the accelerator can clamp only at 0 and at the ends of int8"};
  return stored(clamp->low) == 0;
}

}  // namespace

SharedScale SharedScale::of(const graph::Graph& graph, const graph::Layer& layer) {
  const graph::Node& node = layer.head();
  const graph::Element &data = graph.type(node.inputs[0]), &result = graph.type(node.output);
  const graph::TensorType& filter_type = graph.type(node.inputs[1]);
  const int axis = std::get<graph::Conv2d>(node.op).filter_layout.o;
  const int64_t filters = filter_type.shape[axis], stride = strides_of(filter_type.shape)[axis];
  if (result.dtype != DType::int8) throw ScheduleError{"requantize", "the accelerator stores only int8"};
  const float shared = std::ranges::max(filter_type.quantization.value().scales);
  const ReadOut read_out{.scale = static_cast<float>(double{data.scale()} * shared / result.scale()),
                         .relu = needs_relu(layer, result)};
  if (!std::isnormal(read_out.scale)) throw ScheduleError{"requantize", "its scale is beyond float32"};

  const Array& old_filter = graph.value(node.inputs[1]).constant.value();
  Array filter{DType::int8, filter_type.shape}, bias{DType::int32, {filters}};
  std::vector<double> squared_errors(filters);
  for (int64_t at = 0, size = filter.size(); at < size; ++at) {
    const int64_t k = at / stride % filters;
    const double weight =
        static_cast<double>(old_filter.integer(at) - filter_type.zero_point(k)) * filter_type.scale(k) / shared;
    filter.set_integer(at, std::llround(weight));
    squared_errors[k] += std::pow(weight - std::round(weight), 2);
  }
  for (int64_t k = 0; k < filters; ++k) {
    const double old = node.inputs.size() > 2 ? graph.value(node.inputs[2]).constant.value().real(k) : 0;
    const double value = old * filter_type.scale(k) / shared + result.zero_point() / double{read_out.scale};
    if (std::abs(value) > INT32_MAX / 2) throw ScheduleError{"requantize", "its zero point does not fit the bias"};
    bias.set_integer(k, std::llround(value));
  }

  SharedScale recast{.graph = graph, .layer = layer, .read_out = read_out};
  recast.layer.nodes[0].inputs = {node.inputs[0],
                                  recast.graph.add_constant(node.name, filter, graph::Quantization{{shared}, {0}}),
                                  recast.graph.add_constant(node.name, bias)};
  const auto worst = std::ranges::max_element(squared_errors);
  if (const double error = std::sqrt(*worst) * typical_input * read_out.scale; error > ruinous_error) {
    recast.warning = fmt::format(
        "one scale for all channels is likely to move channel {} by {:.0f} steps or more; use --requantize exact, or "
        "quantise the model with one scale for each tensor",
        worst - squared_errors.begin(), error);
  }
  return recast;
}

}  // namespace convmill::gemmini
