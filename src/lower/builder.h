#pragma once

#include "lower/lower.h"

namespace convmill {

/// Collects a kernel's parameters while the loops of its layer are being written.
class KernelBuilder {
 public:
  KernelBuilder(const graph::Graph& graph, const graph::Layer& layer) : graph{graph}, layer{layer} {}

  /// The type of the head's k-th input, and of its result.
  const graph::TensorType& input_type(size_t k) const { return graph.type(layer.head().inputs[k]); }
  const graph::TensorType& result_type() const { return graph.type(layer.head().output); }

  /// How many elements apart a value's pixels lie.
  int64_t pitch_of(graph::ValueId value) const {
    return (layer.lies_within.contains(value) ? layer.lies_within.at(value) : graph.type(value).shape).back();
  }

  /// A new parameter for a value, seen under its own shape or another.
  ir::Buffer parameter(graph::ValueId value, const std::string& name, const std::optional<Shape>& shape = {});
  /// The head's first input.
  ir::Buffer data(const std::optional<Shape>& shape = {}) { return parameter(layer.head().inputs[0], "data", shape); }
  /// Another of them, and the result of a layer that is only its head.
  ir::Buffer input(size_t k, const std::string& name, const std::optional<Shape>& shape = {}) {
    return parameter(layer.head().inputs[k], name, shape);
  }
  ir::Buffer out(const std::optional<Shape>& shape = {}) { return parameter(layer.output(), "out", shape); }
  /// The constant parameter of this name, which the first call makes.
  ir::Buffer constant(const std::string& name, const Array& elements);
  /// `values[index]`: read from a constant or, if all are equal, that number itself.
  ir::Expr look_up(const std::string& name, DType dtype, const std::vector<int64_t>& values, const ir::Expr& index);

  /// Takes the result of the first `done` nodes, at these indices, through the rest of the layer, and stores it.
  ir::Store store(const std::vector<ir::Expr>& indices, ir::Expr result, size_t done = 1);
  /// The same for a layer whose head is elementwise too.
  ir::Store store_elementwise(const std::vector<ir::Expr>& indices);

  /// Loops over the result, around the store that `make` gives for their indices.
  ir::Block each_element(const std::function<ir::Store(const std::vector<ir::Expr>&)>& make) const;

  Lowered finish(ir::Block body);

  const graph::Graph& graph;
  const graph::Layer& layer;

 private:
  ir::Store store_through(std::span<const graph::Node> nodes, const std::vector<ir::Expr>& indices,
                          std::map<graph::ValueId, ir::Expr> known);

  Lowered result_;
};

/// `sum = start`, then `steps`, then `last`, around a new scalar `sum`.
ir::Block with_sum(const ir::Ref& sum, const ir::Expr& start, ir::Block steps, ir::Stmt last);
/// Where a window's tap falls in the image, for one output position.
inline ir::Expr position(const graph::Slide& slide, const ir::Expr& output, const ir::Expr& tap) {
  return output * slide.stride + tap * slide.dilation - slide.pad_before;
}
/// A scalar on the stack.
ir::Ref scalar(const std::string& name, DType dtype);

/// The type in which stored values are compared.
inline DType working_type(DType dtype) {
  return is_float(dtype) ? DType::float32 : dtype == DType::int64 ? dtype : DType::int32;
}

/// `body` with these scalars around it.
ir::Block with_scalars(const std::vector<ir::Ref>& scalars, ir::Block body);

}  // namespace convmill
