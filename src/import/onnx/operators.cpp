#include "import/onnx/operators.h"

#include <limits>
#include <map>

#include "import/common/arithmetic.h"
#include "import/common/composites.h"
#include "import/common/functions.h"
#include "import/common/logic.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "import/onnx/constants.h"
#include "import/onnx/control.h"
#include "import/onnx/einsum.h"
#include "import/onnx/functions.h"
#include "import/onnx/indexing.h"
#include "import/onnx/movement.h"
#include "import/onnx/products.h"
#include "import/onnx/quantized.h"
#include "import/onnx/recurrent.h"
#include "import/onnx/resize.h"
#include "import/onnx/sampling.h"
#include "import/onnx/signals.h"
#include "import/onnx/statistics.h"
#include "import/onnx/tensors.h"
#include "import/onnx/windows.h"

namespace convmill::importer::onnx {
namespace {

using Arithmetic = graph::Binary::Kind;
using Function = graph::Unary::Kind;

/// The second input of an operator that broadcasts. Before opset 7, `axis` says where its axes start.
ValueId second_operand(Node& node) {
  const int rank = node.rank(node.input(0));
  const bool broadcasts = node.attributes.flag("broadcast"), has_axis = node.attributes.has("axis");
  if (!broadcasts || !has_axis) return node.input(1);
  return aligned_at(node, node.input(1), normalize_axis(node.attributes.integer("axis"), rank), rank);
}

template <Arithmetic kind>
ValueId arithmetic(Node& node) {
  return binary(node, kind, node.input(0), second_operand(node));
}

ValueId quotient(Node& node) {
  if (is_float(node.dtype(node.input(0)))) return arithmetic<Arithmetic::divide>(node);
  return whole_quotient(node, node.input(0), second_operand(node), Rounding::towards_zero);
}

/// The remainder has the sign of the divisor or, with `fmod`, of the dividend.
ValueId modulo_of(Node& node) {
  return remainder_of(node, node.input(0), node.input(1),
                      node.attributes.flag("fmod") ? Rounding::towards_zero : Rounding::down);
}

template <Arithmetic kind>
ValueId variadic(Node& node) {
  ValueId result = node.input(0);
  for (size_t k = 1; k < node.inputs.size(); ++k) result = binary(node, kind, result, node.input(k));
  return result;
}

ValueId mean_of_all(Node& node) {
  return scalar_step(node, Arithmetic::divide, variadic<Arithmetic::add>(node),
                     static_cast<double>(node.inputs.size()));
}

/// An operator without attributes, which is `operation` of its one or two inputs.
template <auto operation>
ValueId of_one(Node& node) {
  return operation(node, node.input(0));
}
template <auto operation>
ValueId of_two(Node& node) {
  return operation(node, node.input(0), second_operand(node));
}

template <Relation relation>
ValueId comparison(Node& node) {
  return compare(node, relation, node.input(0), second_operand(node));
}

ValueId where_of(Node& node) { return where(node, node.input(0), node.input(1), node.input(2)); }

ValueId relu(Node& node) {
  const ValueId data = node.input(0);
  return is_float(node.dtype(data)) ? node.add(graph::Clamp{.low = 0}, {data})
                                    : number_step(node, Arithmetic::maximum, data, 0);
}

template <Function kind>
ValueId function(Node& node) {
  return node.add(graph::Unary{kind}, {node.input(0)});
}

template <int usual_thousandths>
ValueId swish(Node& node) {
  const ValueId gate =
      node.add_step(graph::Unary{Function::logistic},
                    {scaled(node, node.input(0), node.attributes.real("alpha", usual_thousandths / 1000.0))});
  return binary(node, Arithmetic::multiply, node.input(0), gate);
}

/// ONNX Runtime's forms, which may add a bias first.
template <bool approximate>
ValueId biased_gelu(Node& node) {
  return gelu(node,
              node.optional_input(1) ? binary_step(node, Arithmetic::add, node.input(0), node.input(1)) : node.input(0),
              approximate);
}

ValueId power(Node& node) {
  const ValueId base = node.input(0), exponent = second_operand(node);
  if (!is_float(node.dtype(base))) return whole_power(node, base, exponent);
  if (node.is_constant(exponent) && node.rank(exponent) <= node.rank(base) && element_count(node.shape(exponent)) == 1)
    return raised(node, base, node.scalar(exponent, "the exponent"));
  return binary(node, Arithmetic::power, base, cast(node, exponent, node.dtype(base)));
}

ValueId clip(Node& node) {
  const auto known = [&](size_t k) { return !node.optional_input(k) || node.is_constant(node.input(k)); };
  ValueId data = node.input(0);
  if (known(1) && known(2) && (is_float(node.dtype(data)) || size_of(node.dtype(data)) <= 2)) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    const auto low = static_cast<float>(node.moved_scalar("min", 1, -infinity));
    const auto high = static_cast<float>(node.moved_scalar("max", 2, infinity));
    return node.add(graph::Clamp{std::min(low, high), high}, {data});
  }
  if (node.optional_input(1)) data = binary(node, Arithmetic::maximum, data, node.input(1));
  return node.optional_input(2) ? binary(node, Arithmetic::minimum, data, node.input(2)) : data;
}

ValueId identity(Node& node) { return node.any_input(0); }

ValueId dropout(Node& node) {
  for (const char* of_training : {"ratio", "seed"}) node.attributes.ignore(of_training);
  if (!node.attributes.flag("is_test", true)) throw refusal("is_test is 0, but training mode is not supported");
  if (node.moved_scalar("training_mode", 2, 0) != 0) throw refusal("training mode is not supported");
  return node.input(0);
}

/// Cast has the type as an attribute, and CastLike takes that of a second input.
ValueId cast_to(Node& node) {
  for (const char* of_float8 : {"saturate", "round_mode"}) node.attributes.ignore(of_float8);
  const DType dtype = node.inputs.size() > 1 ? node.dtype(node.any_input(1)) : dtype_of(node.attributes.integer("to"));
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
      {"Abs", of_one<absolute>},
      {"Add", arithmetic<Arithmetic::add>},
      {"AffineGrid", affine_grid},
      {"And", of_two<logical_and>},
      {"ArgMax", arg_max},
      {"ArgMin", arg_min},
      {"Atan", function<Function::atan>},
      {"AveragePool", average_pool},
      {"BatchNormalization", batch_normalization},
      {"BlackmanWindow", blackman_window},
      {"Cast", cast_to},
      {"CastLike", cast_to},
      {"Ceil", of_one<ceiling>},
      {"Celu", celu},
      {"Clip", clip},
      {"Col2Im", col2im},
      {"Concat", concat_all},
      {"ConcatFromSequence", concat_from_sequence},
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape},
      {"Conv", conv},
      {"ConvInteger", conv_integer},
      {"ConvTranspose", conv_transpose},
      {"Cos", function<Function::cos>},
      {"CumSum", cum_sum},
      {"DFT", dft},
      {"DeformConv", deform_conv},
      {"DepthToSpace", to_space},
      {"DequantizeLinear", dequantize_linear},
      {"Div", quotient},
      {"Dropout", dropout},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"Einsum", einsum},
      {"Elu", elu_of},
      {"Equal", comparison<Relation::equal>},
      {"Erf", function<Function::erf>},
      {"Exp", function<Function::exp>},
      {"Expand", expand_to},
      {"Flatten", flatten},
      {"Floor", function<Function::floor>},
      {"GRU", gru_of},
      {"Gather", gather},
      {"GatherElements", gather_elements},
      {"GatherND", gather_nd},
      {"Gelu", gelu_of},
      {"Gemm", gemm},
      {"GlobalAveragePool", global_average_pool},
      {"GlobalMaxPool", global_max_pool},
      {"Greater", comparison<Relation::greater>},
      {"GreaterOrEqual", comparison<Relation::greater_equal>},
      {"GridSample", grid_sample},
      {"GroupNormalization", group_normalization},
      {"HammingWindow", hamming_window},
      {"HannWindow", hann_window},
      {"HardSigmoid", hard_sigmoid},
      {"HardSwish", function<Function::hard_swish>},
      {"Identity", identity},
      {"If", if_then},
      {"InstanceNormalization", instance_normalization},
      {"IsInf", is_infinite},
      {"IsNaN", is_nan},
      {"LRN", lrn},
      {"LSTM", lstm_of},
      {"LayerNormalization", layer_normalization},
      {"LeakyRelu", leaky_relu},
      {"Less", comparison<Relation::less>},
      {"LessOrEqual", comparison<Relation::less_equal>},
      {"Log", function<Function::log>},
      {"LogSoftmax", log_softmax_of},
      {"Loop", loop},
      {"LpNormalization", lp_normalization},
      {"MatMul", mat_mul},
      {"MatMulInteger", mat_mul_integer},
      {"Max", variadic<Arithmetic::maximum>},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
      {"Mean", mean_of_all},
      {"Min", variadic<Arithmetic::minimum>},
      {"Mish", of_one<mish>},
      {"Mod", modulo_of},
      {"Mul", arithmetic<Arithmetic::multiply>},
      {"Neg", of_one<negated>},
      {"NonMaxSuppression", non_max_suppression},
      {"Not", of_one<logical_not>},
      {"OneHot", one_hot_of},
      {"Or", of_two<logical_or>},
      {"PRelu", prelu},
      {"Pad", pad_axes},
      {"Pow", power},
      {"QLinearConv", qlinear_conv},
      {"QLinearMatMul", qlinear_mat_mul},
      {"QuantizeLinear", quantize_linear},
      {"RMSNormalization", rms_normalization},
      {"RNN", rnn_of},
      {"Range", range_of},
      {"Reciprocal", of_one<reciprocal>},
      {"ReduceL1", reduce_l1},
      {"ReduceL2", reduce_l2},
      {"ReduceLogSumExp", reduce_log_sum_exp},
      {"ReduceMax", reduce_max},
      {"ReduceMean", reduce_mean},
      {"ReduceMin", reduce_min},
      {"ReduceProd", reduce_prod},
      {"ReduceSum", reduce_sum},
      {"ReduceSumSquare", reduce_sum_square},
      {"Relu", relu},
      {"Reshape", reshape},
      {"Resize", resize},
      {"RoiAlign", roi_align},
      {"Round", function<Function::round>},
      {"STFT", stft},
      {"Scan", scan_of},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
      {"Selu", selu},
      {"SequenceAt", sequence_at},
      {"SequenceConstruct", sequence_construct},
      {"SequenceEmpty", sequence_empty},
      {"SequenceErase", sequence_erase},
      {"SequenceInsert", sequence_insert},
      {"SequenceLength", sequence_length},
      {"Shape", shape_of},
      {"Sigmoid", function<Function::logistic>},
      {"Sign", of_one<sign_of>},
      {"Sin", function<Function::sin>},
      {"Size", size_of_data},
      {"Slice", slice},
      {"Softmax", softmax},
      {"Softplus", of_one<softplus>},
      {"Softsign", softsign},
      {"SpaceToDepth", to_depth},
      {"Split", split_all},
      {"SplitToSequence", split_to_sequence},
      {"Sqrt", function<Function::sqrt>},
      {"Squeeze", squeeze},
      {"Sub", arithmetic<Arithmetic::subtract>},
      {"Sum", variadic<Arithmetic::add>},
      {"Swish", swish<1000>},
      {"Tanh", function<Function::tanh>},
      {"Tile", tile_of},
      {"TopK", top_k_of},
      {"Transpose", transpose},
      {"Trilu", trilu},
      {"Unsqueeze", unsqueeze},
      {"Upsample", resize},
      {"Where", where_of},
      {"Xor", comparison<Relation::unequal>},
      {"com.microsoft.BiasGelu", biased_gelu<false>},
      {"com.microsoft.DequantizeLinear", dequantize_linear},
      {"com.microsoft.DynamicQuantizeLSTM", dynamic_quantize_lstm},
      {"com.microsoft.FastGelu", biased_gelu<true>},
      {"com.microsoft.FusedConv", fused_conv},
      {"com.microsoft.FusedGemm", fused_gemm},
      {"com.microsoft.FusedMatMul", fused_mat_mul},
      {"com.microsoft.Gelu", biased_gelu<false>},
      {"com.microsoft.GridSample", grid_sample},
      {"com.microsoft.QGemm", qgemm},
      {"com.microsoft.QLinearAdd", qlinear<arithmetic<Arithmetic::add>, 2>},
      {"com.microsoft.QLinearAveragePool", qlinear<average_pool>},
      {"com.microsoft.QLinearConcat", qlinear_concat},
      {"com.microsoft.QLinearConv", qlinear_conv},
      {"com.microsoft.QLinearGlobalAveragePool", qlinear<global_average_pool>},
      {"com.microsoft.QLinearLeakyRelu", qlinear<leaky_relu>},
      {"com.microsoft.QLinearMul", qlinear<arithmetic<Arithmetic::multiply>, 2>},
      {"com.microsoft.QLinearSigmoid", qlinear<function<Function::logistic>>},
      {"com.microsoft.QLinearSoftmax", qlinear<softmax>},
      {"com.microsoft.QuantizeLinear", quantize_linear},
      {"com.microsoft.QuickGelu", swish<1702>},
  };
  return translators;
}

Translator find_translator(std::string_view op_type) {
  const auto found = operator_table().find(op_type);
  return found == operator_table().end() ? nullptr : found->second;
}

}  // namespace convmill::importer::onnx
