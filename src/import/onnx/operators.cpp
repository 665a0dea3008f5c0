#include "import/onnx/operators.h"

#include <limits>
#include <map>

#include "import/common/composites.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "import/onnx/constants.h"
#include "import/onnx/movement.h"
#include "import/onnx/quantized.h"
#include "import/onnx/tensors.h"
#include "import/onnx/windows.h"

namespace convmill::importer::onnx {
namespace {

using Arithmetic = graph::Binary::Kind;
using Function = graph::Unary::Kind;

ValueId scaled(Node& node, ValueId value, double factor) {
  return factor == 1 ? value : scalar_step(node, Arithmetic::multiply, value, factor);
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

/// Before opset 7, `axis` says where the axes of the second input start.
template <Arithmetic kind>
ValueId arithmetic(Node& node) {
  const int rank = node.rank(node.input(0));
  ValueId b = node.input(1);
  if (node.attributes.flag("broadcast") && node.attributes.has("axis"))
    b = aligned_at(node, b, normalize_axis(node.attributes.integer("axis"), rank), rank);
  return binary(node, kind, node.input(0), b);
}

template <Arithmetic kind>
ValueId variadic(Node& node) {
  ValueId result = node.input(0);
  for (size_t k = 1; k < node.inputs.size(); ++k) result = binary(node, kind, result, node.input(k));
  return result;
}

ValueId relu(Node& node) { return node.add(graph::Clamp{.low = 0}, {node.input(0)}); }

template <Function kind>
ValueId function(Node& node) {
  return node.add(graph::Unary{kind}, {node.input(0)});
}

ValueId leaky_relu(Node& node) {
  const ValueId slope = node.add_scalar(node.dtype(node.input(0)), node.attributes.real("alpha", 0.01));
  return binary(node, Arithmetic::prelu, node.input(0), slope);
}

/// Before opset 7, a list of slopes lies along the channels.
ValueId prelu(Node& node) {
  const ValueId data = node.input(0), slope = node.input(1);
  const bool by_channel = node.opset < 7 && node.rank(slope) == 1 && node.rank(data) > 1;
  return binary(node, Arithmetic::prelu, data, by_channel ? aligned_at(node, slope, 1, node.rank(data)) : slope);
}

ValueId hard_sigmoid(Node& node) {
  const ValueId line = scaled(node, node.input(0), node.attributes.real("alpha", 0.2));
  return node.add(graph::Clamp{0, 1}, {scalar_step(node, Arithmetic::add, line, node.attributes.real("beta", 0.5))});
}

ValueId gelu_of(Node& node) { return gelu(node, node.input(0), node.attributes.text("approximate", "none") == "tanh"); }

/// x * tanh(log(1 + e^x))
ValueId mish(Node& node) {
  const auto step = [&](Function kind, ValueId value) { return node.add_step(graph::Unary{kind}, {value}); };
  const ValueId sum = scalar_step(node, Arithmetic::add, step(Function::exp, node.input(0)), 1);
  return binary(node, Arithmetic::multiply, node.input(0), step(Function::tanh, step(Function::log, sum)));
}

ValueId power(Node& node) {
  const ValueId base = node.input(0), exponent = node.input(1);
  if (node.is_constant(exponent) && node.rank(exponent) <= node.rank(base) &&
      element_count(node.shape(exponent)) == 1 && node.scalar(exponent, "the exponent") == 2)
    return binary(node, Arithmetic::multiply, base, base);
  return binary(node, Arithmetic::power, base, cast(node, exponent, node.dtype(base)));
}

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

/// Before opset 13, all the axes from `axis` on count as one. QLinearSoftmax says which opset it follows.
ValueId softmax(Node& node) {
  const ValueId data = node.input(0);
  const int64_t opset = node.attributes.integer("opset", node.opset);
  const int axis = normalize_axis(node.attributes.integer("axis", opset < 13 ? 1 : -1), node.rank(data));
  if (opset >= 13 || axis == node.rank(data) - 1) return node.add(graph::Softmax{axis}, {data});
  const Shape shape = node.shape(data);
  return node.reshape(node.add(graph::Softmax{1}, {node.reshape(data, flattened(shape, axis))}), shape);
}

ValueId reduced(Node& node, std::optional<graph::Reduction::Kind> kind) {
  std::vector<int64_t> axes = node.moved_integers("axes", 1);
  if (axes.empty() && !node.attributes.flag("noop_with_empty_axes")) axes = other_axes({}, node.rank(node.input(0)));
  return reduce(node, kind, node.input(0), axes, node.attributes.flag("keepdims", true));
}

ValueId reduce_mean(Node& node) { return reduced(node, std::nullopt); }
ValueId reduce_sum(Node& node) { return reduced(node, graph::Reduction::Kind::sum); }
ValueId reduce_max(Node& node) { return reduced(node, graph::Reduction::Kind::max); }

ValueId arg_max(Node& node) {
  if (node.attributes.flag("select_last_index")) throw refusal("select_last_index is not supported");
  return reduce(node, graph::Reduction::Kind::arg_max, node.input(0), {node.attributes.integer("axis", 0)},
                node.attributes.flag("keepdims", true), graph::Element{DType::int64});
}

ValueId layer_normalization(Node& node) {
  const int axis = normalize_axis(node.attributes.integer("axis", -1), node.rank(node.input(0)));
  const ValueId standard = standardized(node, node.input(0), axis, node.attributes.real("epsilon", 1e-5));
  const ValueId result = binary_step(node, Arithmetic::multiply, standard, node.input(1));
  return node.optional_input(2) ? binary_step(node, Arithmetic::add, result, node.input(2)) : result;
}

ValueId instance_normalization(Node& node) {
  const int rank = node.rank(node.input(0));
  const ValueId standard = standardized(node, node.input(0), 2, node.attributes.real("epsilon", 1e-5));
  const ValueId result = binary_step(node, Arithmetic::multiply, standard, aligned_at(node, node.input(1), 1, rank));
  return binary_step(node, Arithmetic::add, result, aligned_at(node, node.input(2), 1, rank));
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

/// One of ONNX Runtime's QLinear operators, with this many quantised operands.
template <Translator in_floats, size_t operands = 1>
ValueId qlinear(Node& node) {
  return in_quantized(node, in_floats, operands);
}

}  // namespace

const std::map<std::string_view, Translator>& operator_table() {
  static const std::map<std::string_view, Translator> translators{
      {"Add", arithmetic<Arithmetic::add>},
      {"ArgMax", arg_max},
      {"AveragePool", average_pool},
      {"BatchNormalization", batch_normalization},
      {"Cast", cast_to},
      {"Clip", clip},
      {"Concat", concat_all},
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape},
      {"Conv", conv},
      {"ConvInteger", conv_integer},
      {"ConvTranspose", conv_transpose},
      {"DepthToSpace", to_space},
      {"DequantizeLinear", dequantize_linear},
      {"Div", arithmetic<Arithmetic::divide>},
      {"Dropout", dropout},
      {"Erf", function<Function::erf>},
      {"Exp", function<Function::exp>},
      {"Expand", expand_to},
      {"Flatten", flatten},
      {"Gather", gather},
      {"Gelu", gelu_of},
      {"Gemm", gemm},
      {"GlobalAveragePool", global_average_pool},
      {"GlobalMaxPool", global_max_pool},
      {"HardSigmoid", hard_sigmoid},
      {"HardSwish", function<Function::hard_swish>},
      {"Identity", identity},
      {"InstanceNormalization", instance_normalization},
      {"LayerNormalization", layer_normalization},
      {"LeakyRelu", leaky_relu},
      {"Log", function<Function::log>},
      {"MatMul", mat_mul},
      {"MatMulInteger", mat_mul_integer},
      {"Max", variadic<Arithmetic::maximum>},
      {"MaxPool", max_pool},
      {"Min", variadic<Arithmetic::minimum>},
      {"Mish", mish},
      {"Mul", arithmetic<Arithmetic::multiply>},
      {"PRelu", prelu},
      {"Pad", pad_axes},
      {"Pow", power},
      {"QLinearConv", qlinear_conv},
      {"QLinearMatMul", qlinear_mat_mul},
      {"QuantizeLinear", quantize_linear},
      {"ReduceMax", reduce_max},
      {"ReduceMean", reduce_mean},
      {"ReduceSum", reduce_sum},
      {"Relu", relu},
      {"Reshape", reshape},
      {"Resize", resize},
      {"Shape", shape_of},
      {"Sigmoid", function<Function::logistic>},
      {"Slice", slice},
      {"Softmax", softmax},
      {"SpaceToDepth", to_depth},
      {"Split", split_all},
      {"Sqrt", function<Function::sqrt>},
      {"Squeeze", squeeze},
      {"Sub", arithmetic<Arithmetic::subtract>},
      {"Sum", variadic<Arithmetic::add>},
      {"Tanh", function<Function::tanh>},
      {"Transpose", transpose},
      {"Unsqueeze", unsqueeze},
      {"Upsample", resize},
      {"com.microsoft.DequantizeLinear", dequantize_linear},
      {"com.microsoft.QGemm", qgemm},
      {"com.microsoft.QLinearAdd", qlinear<arithmetic<Arithmetic::add>, 2>},
      {"com.microsoft.QLinearAveragePool", qlinear<average_pool>},
      {"com.microsoft.QLinearConcat", qlinear_concat},
      {"com.microsoft.QLinearGlobalAveragePool", qlinear<global_average_pool>},
      {"com.microsoft.QLinearLeakyRelu", qlinear<leaky_relu>},
      {"com.microsoft.QLinearMul", qlinear<arithmetic<Arithmetic::multiply>, 2>},
      {"com.microsoft.QLinearSigmoid", qlinear<function<Function::logistic>>},
      {"com.microsoft.QLinearSoftmax", qlinear<softmax>},
      {"com.microsoft.QuantizeLinear", quantize_linear},
  };
  return translators;
}

Translator find_translator(std::string_view op_type) {
  const auto found = operator_table().find(op_type);
  return found == operator_table().end() ? nullptr : found->second;
}

}  // namespace convmill::importer::onnx
