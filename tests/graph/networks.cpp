#include "graph/networks.h"

#include <algorithm>
#include <cmath>

namespace convmill::graph {
namespace {

/// The same number of elements under another shape of rank 4.
Shape refactored(Network& net, const Shape& shape) {
  Shape result(4, 1);
  for (const int64_t extent : shape) result[net.between(0, 3)] *= extent;
  return result;
}

ValueId random_pad(Network& net, ValueId data) {
  Pad pad{{0, 0, 0, 0}, {0, 0, 0, 0}, net.between(0, 4) == 0 ? 0.5F : 0};
  pad.before[net.between(0, 3)] = 1;
  pad.after[net.between(1, 2)] = net.between(0, 2);
  return net.add(pad, {data});
}

ValueId random_gather(Network& net, ValueId data) {
  Gather gather;
  for (const int64_t extent : net.shape(data)) {
    for (int64_t& position : gather.positions.emplace_back(net.between(1, 3))) position = net.between(0, extent - 1);
  }
  return net.add(gather, {data});
}

ValueId random_binary(Network& net, ValueId data, const std::vector<ValueId>& earlier) {
  Shape shape = net.shape(data);
  const auto partner = std::ranges::find(earlier, shape, [&](ValueId id) { return net.shape(id); });
  ValueId other = *partner;
  if (net.between(0, 2) != 0) {
    for (int64_t& extent : shape) extent = net.between(0, 2) == 0 ? extent : 1;
    other = net.between(0, 3) == 0 ? net.input(shape) : net.constant(shape);
  }
  if (net.between(0, 1) == 0) std::swap(data, other);
  return net.add(Binary{static_cast<Binary::Kind>(net.between(0, 2))}, {data, other});
}

ValueId random_node(Network& net, ValueId data, const std::vector<ValueId>& earlier) {
  const Shape shape = net.shape(data);
  const int axis = static_cast<int>(net.between(0, 3));
  std::vector<int> axes{0, 1, 2, 3};
  std::swap(axes[axis], axes[net.between(0, 3)]);
  std::swap(axes[1], axes[net.between(0, 3)]);
  const float low = static_cast<float>(net.between(-4, 1)) / 2;
  switch (element_count(shape) > 500 ? 0 : net.between(0, 16)) {
    case 0: return net.add(Mean{{axis}}, {data});
    case 1: return net.conv(data, net.between(1, 4), 3);
    case 2: return net.conv_nchw(data, net.between(1, 4));
    case 3: return net.add(Reshape{{shape[0], 1, 1, 3}}, {net.dense(data, 3)});
    case 4: return net.add(Transpose{axes}, {data});
    case 5: return net.add(Reshape{refactored(net, shape)}, {data});
    case 6: return random_pad(net, data);
    case 7: return net.add(Clamp{low, low + 2}, {data});
    case 8: return net.add(Pool2d{.height = 2, .rows = {.pad_after = 1}}, {data});
    case 9: return net.element.quantization ? net.add(Convert{}, {data}) : net.add(Softmax{axis}, {data});
    case 10: return random_gather(net, data);
    case 11: return net.add(Concat{axis}, {data, net.between(0, 1) == 0 ? data : net.input(shape)});
    case 12: return net.add(Reduction{Reduction::Kind::max, {axis}}, {data});
    default: return random_binary(net, data, earlier);
  }
}

}  // namespace

Element quantized(DType dtype, float scale, int32_t zero_point) { return {dtype, Quantization{{scale}, {zero_point}}}; }

std::vector<double> values_of(const Array& array) {
  std::vector<double> values(array.size());
  for (int64_t at = 0; at < array.size(); ++at) values[at] = array.real(at);
  return values;
}

Array Network::noise(DType dtype, const Shape& shape) {
  std::vector<double> values(element_count(shape));
  for (double& value : values) value = static_cast<double>(between(-16, 16)) / (is_float(dtype) ? 16 : 1);
  return Array::of(dtype, shape, values);
}

ValueId Network::input(const Shape& shape) { return graph.add_input("input", {element, shape}); }

ValueId Network::constant(const Shape& shape) {
  return graph.add_constant("constant", noise(element.dtype, shape), element.quantization);
}

ValueId Network::add(Op op, std::vector<ValueId> inputs, std::string name) {
  return graph.add(std::move(name), std::move(op), std::move(inputs));
}

ValueId Network::conv(ValueId data, int64_t channels, int64_t kernel, std::string name) {
  std::optional<Quantization> scales;
  if (element.quantization) {
    scales = {std::vector<float>(channels), {0}, hwio.o};
    for (float& scale : scales->scales) scale = static_cast<float>(between(1, 9)) / 200;
  }
  const ValueId filter =
      graph.add_constant("filter", noise(element.dtype, {kernel, kernel, shape(data)[3], channels}), scales);
  const Slide same{.pad_before = kernel / 2, .pad_after = kernel / 2};
  return add(Conv2d{same, same, 1, hwio}, {data, filter}, std::move(name));
}

ValueId Network::conv_nchw(ValueId data, int64_t channels, int64_t kernel, std::string name) {
  return add(Transpose{{0, 3, 1, 2}}, {conv(add(Transpose{{0, 2, 3, 1}}, {data}), channels, kernel, std::move(name))});
}

ValueId Network::dense(ValueId data, int64_t units) {
  const int64_t batch = shape(data)[0];
  const ValueId flat = add(Reshape{{batch, 1, 1, element_count(shape(data)) / batch}}, {data});
  return add(Reshape{{batch, units}}, {conv(flat, units)});
}

ValueId Network::port(const TensorType& type) {
  return graph.add_input("in" + std::to_string(graph.inputs().size()), type);
}

void Network::output(ValueId value) { graph.add_output("out" + std::to_string(graph.outputs().size()), value); }

Element Network::any_element(DType dtype, float scale) {
  if (is_float(dtype)) return {dtype};
  return quantized(dtype, scale,
                   dtype == DType::int16 ? 0 : static_cast<int32_t>(between(lowest(dtype), highest(dtype))));
}

void Network::residual_layer(const Conv2d& op, ValueId data, ValueId filter, DType bias_type) {
  const DType dtype = graph.type(data).dtype;
  const int64_t channels = shape(filter)[op.filter_layout.o], depth = element_count(shape(filter)) / channels;
  Array bias{bias_type, {channels}};
  for (int64_t k = 0; k < channels; ++k)
    bias.set_real(k, static_cast<double>(between(-3, 3) * (is_float(dtype) ? 1 : 1000)));
  const float spread = 0.06F * std::sqrt(static_cast<float>(depth));
  const ValueId sum = graph.add("conv", op, {data, filter, graph.add_constant("b", bias)}, any_element(dtype, spread));
  const ValueId residual = port({any_element(dtype, spread / 2), shape(sum)});
  output(add(Clamp{.low = -2}, {graph.add("add", Binary{}, {sum, residual}, any_element(dtype, spread))}, "clamp"));
}

const Graph& Network::finish(const std::vector<ValueId>& outputs) {
  for (const ValueId output : outputs) graph.add_output("output" + std::to_string(graph.outputs().size()), output);
  return graph;
}

std::vector<Array> Network::random_inputs() {
  std::vector<Array> inputs;
  for (const Port& port : graph.inputs()) inputs.push_back(noise(element.dtype, shape(port.value)));
  return inputs;
}

Network random_network(unsigned seed, const Element& element) {
  Network net{seed, element};
  std::vector<ValueId> made{net.input({net.between(1, 2), net.between(1, 4), net.between(1, 4), net.between(1, 4)})};
  const auto any = [&] { return made[net.between(0, std::ssize(made) - 1)]; };
  for (int64_t left = net.between(1, 20); left > 0; --left)
    made.push_back(random_node(net, net.between(0, 5) == 0 ? any() : made.back(), made));
  net.finish({made.back()});
  while (net.between(0, 2) == 0) net.finish({any()});
  return net;
}

}  // namespace convmill::graph
