#include "import/onnx/operators.h"

#include <limits>
#include <map>

#include "import/common/composites.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "import/onnx/constants.h"
#include "import/onnx/tensors.h"
#include "import/onnx/windows.h"

namespace convmill::importer::onnx {
namespace {

using Arithmetic = graph::Binary::Kind;

ValueId scaled(Node& node, ValueId value, double factor) {
  return factor == 1 ? value
                     : binary_step(node, Arithmetic::multiply, value, node.add_scalar(node.dtype(value), factor));
}

ValueId gemm(Node& node) {
  ValueId data = node.input(0);
  if (node.rank(data) != 2) throw refusal("A has the shape {}, but must be a matrix", to_string(node.shape(data)));
  if (node.attributes.flag("transA")) data = node.transpose(data, {1, 0});
  const Weights weights{node.input(1), node.attributes.flag("transB") ? graph::ohwi : graph::hwio};
  const double alpha = node.attributes.real("alpha", 1), beta = node.attributes.real("beta", 1);
  const std::optional<ValueId> c = beta == 0 ? std::nullopt : node.optional_input(2);
  if (!c) return scaled(node, dense(node, data, weights), alpha);

  const ValueId addend = scaled(node, *c, beta);
  const Shape matrix = node.shape(weights.matrix), shape = node.shape(addend);
  const int64_t outputs = matrix.size() == 2 ? matrix[weights.layout == graph::ohwi ? 0 : 1] : 0;
  if (alpha == 1 && (shape == Shape{outputs} || shape == Shape{1, outputs}))
    return dense(node, data, weights, node.reshape(addend, {outputs}));
  return binary_step(node, Arithmetic::add, scaled(node, dense(node, data, weights), alpha), addend);
}

ValueId mat_mul(Node& node) { return dense(node, node.input(0), {node.input(1), graph::hwio}); }

ValueId batch_normalization(Node& node) {
  if (node.attributes.flag("training_mode")) throw refusal("training mode is not supported");
  const BatchNorm norm{node.input(1), node.input(2), node.input(3), node.input(4),
                       node.attributes.real("epsilon", 1e-5)};
  return batch_norm(node, node.input(0), normalize_axis(1, node.rank(node.input(0))), norm);
}

ValueId combined(Node& node, Arithmetic kind, ValueId a, ValueId b) {
  return is_float(node.dtype(a)) ? binary(node, kind, a, b) : integer_arithmetic(node, kind, a, b);
}

/// Before opset 7, `axis` says where the axes of the second input start.
template <Arithmetic kind>
ValueId arithmetic(Node& node) {
  const int rank = node.rank(node.input(0));
  ValueId b = node.input(1);
  if (node.attributes.flag("broadcast") && node.attributes.has("axis"))
    b = aligned_at(node, b, normalize_axis(node.attributes.integer("axis"), rank), rank);
  return combined(node, kind, node.input(0), b);
}

template <Arithmetic kind>
ValueId variadic(Node& node) {
  ValueId result = node.input(0);
  for (size_t k = 1; k < node.inputs.size(); ++k) result = combined(node, kind, result, node.input(k));
  return result;
}

ValueId relu(Node& node) { return node.add(graph::Clamp{.low = 0}, {node.input(0)}); }

ValueId clip(Node& node) {
  const auto known = [&](size_t k) { return !node.optional_input(k) || node.is_constant(node.input(k)); };
  ValueId data = node.input(0);
  if (known(1) && known(2)) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    const auto low = static_cast<float>(node.moved_scalar("min", 1, -infinity));
    const auto high = static_cast<float>(node.moved_scalar("max", 2, infinity));
    return node.add(graph::Clamp{std::min(low, high), high}, {data});
  }
  if (node.optional_input(1)) data = binary(node, Arithmetic::maximum, data, node.input(1));
  return node.optional_input(2) ? binary(node, Arithmetic::minimum, data, node.input(2)) : data;
}

/// Before opset 13, all the axes from `axis` on count as one.
ValueId softmax(Node& node) {
  const ValueId data = node.input(0);
  const int axis = normalize_axis(node.attributes.integer("axis", node.opset < 13 ? 1 : -1), node.rank(data));
  if (node.opset >= 13 || axis == node.rank(data) - 1) return node.add(graph::Softmax{axis}, {data});
  const Shape shape = node.shape(data);
  return node.reshape(node.add(graph::Softmax{1}, {node.reshape(data, flattened(shape, axis))}), shape);
}

ValueId reduce_mean(Node& node) {
  std::vector<int64_t> axes = node.moved_integers("axes", 1);
  if (axes.empty() && !node.attributes.flag("noop_with_empty_axes")) axes = other_axes({}, node.rank(node.input(0)));
  return mean(node, node.input(0), axes, node.attributes.flag("keepdims", true));
}

ValueId reshaped(Node& node, const Shape& shape) { return node.add(graph::Reshape{shape}, {node.input(0)}); }

ValueId reshape(Node& node) {
  const Shape from = node.shape(node.input(0));
  Shape target = node.moved_integers("shape", 1);
  for (size_t axis = 0; axis < std::min(from.size(), target.size()); ++axis)
    if (target[axis] == 0 && !node.attributes.flag("allowzero")) target[axis] = from[axis];
  return reshaped(node, infer_extent(from, target));
}

ValueId flatten(Node& node) {
  const int rank = node.rank(node.input(0));
  const int64_t axis = node.attributes.integer("axis", 1);
  return reshaped(node, flattened(node.shape(node.input(0)), axis == rank ? rank : normalize_axis(axis, rank)));
}

ValueId squeeze(Node& node) {
  return reshaped(node, squeezed(node.shape(node.input(0)), node.moved_integers("axes", 1)));
}

ValueId unsqueeze(Node& node) {
  return reshaped(node, unsqueezed(node.shape(node.input(0)), node.moved_integers("axes", 1)));
}

ValueId transpose(Node& node) {
  const ValueId data = node.input(0);
  return node.add(graph::Transpose{permutation(node.attributes.integers("perm"), node.rank(data))}, {data});
}

ValueId constant_pad(Node& node) {
  if (const std::string mode = node.attributes.text("mode", "constant"); mode != "constant")
    throw refusal("the mode {} is not supported", quote(mode));
  const int rank = node.rank(node.input(0));
  const std::vector<int64_t> pads = node.moved_integers("pads", 1);
  const std::vector<int> axes =
      normalize_axes(node.optional_input(3) ? node.integers(3, "axes") : other_axes({}, rank), rank);
  if (pads.size() != 2 * axes.size()) throw refusal("pads has {} values, but needs {}", pads.size(), 2 * axes.size());
  std::vector<int64_t> pairs(size_t{2} * rank);
  for (size_t k = 0; k < pads.size(); ++k) pairs[size_t{2} * axes[k % axes.size()] + k / axes.size()] = pads[k];
  return pad(node, node.input(0), pairs, node.moved_scalar("value", 2, 0));
}

ValueId identity(Node& node) { return node.any_input(0); }

ValueId dropout(Node& node) {
  if (node.moved_scalar("training_mode", 2, 0) != 0) throw refusal("training mode is not supported");
  return node.input(0);
}

ValueId cast_to(Node& node) {
  const DType dtype = dtype_of(node.attributes.integer("to"));
  const ValueId data = node.any_input(0);
  return node.is_constant(data) && node.dtype(data) != dtype ? cast_constant(node, dtype) : cast(node, data, dtype);
}

}  // namespace

const Operator* find_operator(std::string_view op_type) {
  static const std::map<std::string_view, Operator> operators{
      {"Add", {arithmetic<Arithmetic::add>}},
      {"AveragePool", {average_pool}},
      {"BatchNormalization", {batch_normalization}},
      {"Cast", {cast_to}},
      {"Clip", {clip}},
      {"Concat", {.translate = concat, .constants_only = true}},
      {"Constant", {constant}},
      {"ConstantOfShape", {.translate = constant_of_shape, .constants_only = true}},
      {"Conv", {conv}},
      {"Div", {arithmetic<Arithmetic::divide>}},
      {"Dropout", {dropout}},
      {"Flatten", {flatten}},
      {"Gather", {.translate = gather, .constants_only = true}},
      {"Gemm", {gemm}},
      {"GlobalAveragePool", {global_average_pool}},
      {"GlobalMaxPool", {global_max_pool}},
      {"Identity", {identity}},
      {"MatMul", {mat_mul}},
      {"Max", {variadic<Arithmetic::maximum>}},
      {"MaxPool", {max_pool}},
      {"Min", {variadic<Arithmetic::minimum>}},
      {"Mul", {arithmetic<Arithmetic::multiply>}},
      {"Pad", {constant_pad}},
      {"ReduceMean", {reduce_mean}},
      {"Relu", {relu}},
      {"Reshape", {reshape}},
      {"Shape", {shape_of}},
      {"Slice", {.translate = slice, .constants_only = true}},
      {"Softmax", {softmax}},
      {"Squeeze", {squeeze}},
      {"Sub", {arithmetic<Arithmetic::subtract>}},
      {"Sum", {variadic<Arithmetic::add>}},
      {"Transpose", {transpose}},
      {"Unsqueeze", {unsqueeze}},
  };
  const auto found = operators.find(op_type);
  return found == operators.end() ? nullptr : &found->second;
}

}  // namespace convmill::importer::onnx
