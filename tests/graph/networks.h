#pragma once

#include <random>
#include <string>
#include <vector>

#include "graph/graph.h"

/// Small graphs for tests.
namespace convmill::graph {

Element quantized(DType dtype, float scale, int32_t zero_point);
std::vector<double> values_of(const Array& array);

/// A graph under construction, with seeded weights, and NCHW operators wrapped as the importers wrap them.
struct Network {
  explicit Network(unsigned seed = 0, Element element = {}) : random{seed}, element{std::move(element)} {}

  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(random() % (high - low + 1)); }
  int64_t pick(const Shape& choices) { return choices[between(0, std::ssize(choices) - 1)]; }
  Shape shape(ValueId id) const { return graph.type(id).shape; }
  Array noise(DType dtype, const Shape& shape);

  ValueId input(const Shape& shape);
  /// An input of any type, and an output, each named by its number.
  ValueId port(const TensorType& type);
  void output(ValueId value);
  ValueId constant(const Shape& shape);
  ValueId add(Op op, std::vector<ValueId> inputs, std::string name = "node");
  /// A convolution of NHWC data, whose odd square kernel keeps the image's size.
  ValueId conv(ValueId data, int64_t channels, int64_t kernel = 1, std::string name = "conv");
  ValueId conv_nchw(ValueId data, int64_t channels, int64_t kernel = 1, std::string name = "conv");
  ValueId dense(ValueId data, int64_t units);
  /// Of floats, or else of integers with this scale and a random zero point.
  Element any_element(DType dtype, float scale);
  /// Gives a convolution a bias, a residual from a new input and a clamp, and makes that an output.
  void residual_layer(const Conv2d& op, ValueId data, ValueId filter, DType bias_type);
  const Graph& finish(const std::vector<ValueId>& outputs);
  std::vector<Array> random_inputs();

  std::mt19937 random;
  Element element;
  Graph graph;
};

/// A random tangle of the patterns that the passes look for.
Network random_network(unsigned seed, const Element& element);

}  // namespace convmill::graph
