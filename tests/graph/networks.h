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
  Shape shape(ValueId id) const { return graph.type(id).shape; }
  Array noise(DType dtype, const Shape& shape);

  ValueId input(const Shape& shape);
  ValueId constant(const Shape& shape);
  ValueId add(Op op, std::vector<ValueId> inputs, std::string name = "node");
  /// A convolution of NHWC data, whose odd square kernel keeps the image's size.
  ValueId conv(ValueId data, int64_t channels, int64_t kernel = 1, std::string name = "conv");
  ValueId conv_nchw(ValueId data, int64_t channels, int64_t kernel = 1, std::string name = "conv");
  ValueId dense(ValueId data, int64_t units);
  const Graph& finish(const std::vector<ValueId>& outputs);
  std::vector<Array> random_inputs();

  std::mt19937 random;
  Element element;
  Graph graph;
};

/// A random tangle of the patterns that the passes look for.
Network random_network(unsigned seed, const Element& element);

}  // namespace convmill::graph
