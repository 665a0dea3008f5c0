#include "import/tflite/operators.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "import/common/arithmetic.h"
#include "import/common/composites.h"
#include "import/common/functions.h"
#include "import/common/logic.h"
#include "import/common/movement.h"
#include "import/common/norms.h"
#include "import/common/shapes.h"
#include "import/tflite/control.h"
#include "import/tflite/custom.h"
#include "import/tflite/detection.h"
#include "import/tflite/functions.h"
#include "import/tflite/indexing.h"
#include "import/tflite/movement.h"
#include "import/tflite/recurrent.h"
#include "import/tflite/signals.h"
#include "import/tflite/statistics.h"
#include "import/tflite/windows.h"

namespace convmill::importer::tflite {
namespace {

using Arithmetic = graph::Binary::Kind;
using Function = graph::Unary::Kind;
using schema::Activation;

graph::Clamp clamp_of(Activation activation) {
  switch (activation) {
    case Activation::RELU: return {.low = 0};
    case Activation::RELU_N1_TO_1: return {-1, 1};
    case Activation::RELU6: return {0, 6};
    default:
      throw refusal("fused activation {} {} is not supported", static_cast<int>(activation),
                    EnumNameActivation(activation));
  }
}

template <Arithmetic kind>
ValueId arithmetic(Operator& op) {
  const bool is_whole = op.type(op.input(0)).is_unscaled_integer();
  if (is_whole && kind == Arithmetic::divide)
    return whole_quotient(op, op.input(0), op.input(1), Rounding::towards_zero);
  if (is_whole && kind == Arithmetic::power) return whole_power(op, op.input(0), op.input(1));
  return binary(op, kind, op.input(0), op.input(1), element_of(op.output()));
}

template <Arithmetic kind, class Options>
ValueId activated_arithmetic(Operator& op) {
  const auto* options = optional_options<Options>(op);
  return activated(op, arithmetic<kind>(op), options == nullptr ? Activation::NONE : options->activation());
}

/// The sum or difference of int16 tensors whose scales are powers of two, one of them the result's and the other no
/// larger. TFLite then rounds the finer operand to the result's steps first.
std::optional<ValueId> power_of_two_sum(Operator& op, Arithmetic kind) {
  const graph::Element result = element_of(op.output());
  std::vector<int> exponents;
  for (const graph::Element& each : std::vector<graph::Element>{op.type(op.input(0)), op.type(op.input(1)), result}) {
    const bool is_plain =
        each.dtype == DType::int16 && each.quantization && !each.per_channel() && each.zero_point() == 0;
    const std::optional<int> exponent = is_plain ? exponent_of(each.scale()) : std::nullopt;
    if (!exponent) return std::nullopt;
    exponents.push_back(*exponent);
  }
  if (std::max(exponents[0], exponents[1]) != exponents[2]) return std::nullopt;
  const auto operand = [&](size_t k) {
    const ValueId data = op.input(k);
    if (exponents[k] == exponents[2]) return op.reinterpret(data, result);
    const auto number = [&](double value) {
      return op.add_constant(Array::of(DType::int32, Shape(op.rank(data), 1), {value}));
    };
    return op.add_step(graph::Rescale{graph::Rescale::Ties::away_from_zero},
                       {data, number(1), number(exponents[2] - exponents[k])}, result);
  };
  const ValueId a = operand(0), b = operand(1);
  return binary(op, kind, a, b, result);
}

template <Arithmetic kind, class Options>
ValueId add_or_subtract(Operator& op) {
  const auto* options = optional_options<Options>(op);
  if (options != nullptr && options->pot_scale_int16()) {
    if (const std::optional<ValueId> result = power_of_two_sum(op, kind))
      return activated(op, *result, options->activation());
  }
  return activated_arithmetic<kind, Options>(op);
}

/// TFLite compares the stored values, whatever their scales.
template <Arithmetic kind>
ValueId extreme(Operator& op) {
  const graph::Element element = element_of(op.output());
  const ValueId first = op.reinterpret(op.input(0), element);
  return binary(op, kind, first, op.reinterpret(op.input(1), element));
}

ValueId add_all(Operator& op) {
  ValueId sum = unquantized(op);
  for (size_t k = 1; k < op.inputs.size(); ++k) sum = binary(op, Arithmetic::add, sum, op.input(k));
  return sum;
}

ValueId squared_difference(Operator& op) {
  if (op.type(op.input(0)).quantization) return arithmetic<Arithmetic::squared_difference>(op);
  return raised(op, binary_step(op, Arithmetic::subtract, op.input(0), op.input(1)), 2);
}

ValueId square(Operator& op) { return raised(op, unquantized(op), 2); }

template <auto operation>
ValueId of_one(Operator& op) {
  return operation(op, unquantized(op));
}
template <auto operation>
ValueId of_two(Operator& op) {
  return operation(op, op.input(0), op.input(1));
}

template <auto operation>
ValueId rounding_down(Operator& op) {
  return operation(op, unquantized(op), op.input(1), Rounding::down);
}

/// A sparse constant is made dense as it is read.
ValueId densify(Operator& op) { return op.input(0); }

template <Function kind>
ValueId float_function(Operator& op) {
  return op.add(graph::Unary{kind}, {op.input(0)});
}

template <Relation relation>
ValueId comparison(Operator& op) {
  return compare(op, relation, op.input(0), op.input(1));
}

/// It too moves stored values. In the first version, a list of conditions picks along the first axis.
template <int version>
ValueId select(Operator& op) {
  const graph::Element element = element_of(op.output());
  const ValueId a = op.reinterpret(op.input(1), element), b = op.reinterpret(op.input(2), element);
  return where(op, version == 1 ? aligned_at(op, op.input(0), 0, op.rank(a)) : op.input(0), a, b);
}

ValueId range(Operator& op) { return number_range(op); }

template <Function kind>
ValueId function(Operator& op) {
  return unary(op, kind);
}

/// Unlike a fused activation, one that stands alone may change the scale.
template <int low, int high = INT32_MAX>
ValueId relu(Operator& op) {
  const graph::Element element = element_of(op.output());
  ValueId data = op.input(0);
  if (op.type(data).quantization != element.quantization) data = op.add_step(graph::Convert{}, {data}, element);
  return op.add(graph::Clamp{low, high == INT32_MAX ? INFINITY : static_cast<float>(high)}, {data});
}

ValueId concatenation(Operator& op) {
  const auto& options = options_of<schema::ConcatOptions>(op);
  std::vector<ValueId> parts = op.all_inputs();
  if (std::ranges::any_of(parts, [&](ValueId part) { return op.model.open_slices.contains(part); }))
    return activated(op, set_list_item(op, options.axis()), options.activation());
  for (ValueId& part : parts) part = element_count(op.shape(part)) == 0 ? part : rescaled_part(op, part);
  return activated(op, concat(op, parts, options.axis()), options.activation());
}

ValueId convert(Operator& op) { return op.add(graph::Convert{}, {op.input(0)}, element_of(op.output())); }

ValueId cast_to(Operator& op) {
  const graph::Element element = element_of(op.output());
  return op.reinterpret(cast(op, op.input(0), element.dtype), element);
}

}  // namespace

ValueId activated(Operator& op, ValueId value, Activation activation) {
  const bool is_whole = op.type(value).is_unscaled_integer();
  if (activation != Activation::NONE && is_whole) {
    const graph::Clamp range = clamp_of(activation);
    return std::isinf(range.high) ? number_step(op, Arithmetic::maximum, value, 0)
                                  : limited_to(op, value, range.low, range.high);
  }
  return activation == Activation::NONE ? value : op.add_step(clamp_of(activation), {value});
}

ValueId as_floats(Operator& op, ValueId weights) {
  if (const graph::Element own = op.type(weights); own.dtype == DType::uint8 && own.zero_point() == 0)
    weights = op.add_step(graph::Cast{}, {weights}, graph::Element{DType::int8, own.quantization});
  if (op.dtype(weights) != DType::int8 && op.dtype(weights) != DType::float16) return weights;
  return op.add_step(graph::Convert{}, {weights}, graph::Element{DType::float32});
}

std::optional<int> exponent_of(float scale) {
  const float exponent = std::log2(scale);
  return std::abs(exponent - std::round(exponent)) < 1e-3F ? std::optional{static_cast<int>(std::round(exponent))}
                                                           : std::nullopt;
}

ValueId unquantized(const Operator& op) {
  const graph::TensorType type = op.type(op.input(0));
  if (type.quantization) throw refusal("the data is {}, but must not be quantised", to_string(type));
  return op.input(0);
}

Shape rank4_shape(const Operator& op, size_t index, std::string_view role) {
  Shape shape = op.shape(op.input(index));
  if (shape.size() != 4) throw refusal("{} has the shape {}, but must have rank 4", role, to_string(shape));
  return shape;
}

const std::map<std::string_view, Translator>& operator_table() {
  static const std::map<std::string_view, Translator> translators{
      {"ABS", abs_of},
      {"ADD", add_or_subtract<Arithmetic::add, schema::AddOptions>},
      {"ADD_N", add_all},
      {"ARG_MAX", arg_max},
      {"ARG_MIN", arg_min},
      {"ASSIGN_VARIABLE", assign_variable},
      {"ATAN2", phase},
      {"AVERAGE_POOL_2D", average_pool},
      {"BATCH_MATMUL", batch_matmul},
      {"BATCH_TO_SPACE_ND", batch_to_space},
      {"BIDIRECTIONAL_SEQUENCE_LSTM", bidirectional_lstm},
      {"BIDIRECTIONAL_SEQUENCE_RNN", bidirectional_rnn},
      {"BROADCAST_ARGS", broadcast_args},
      {"BROADCAST_TO", broadcast_to},
      {"CALL_ONCE", call_once},
      {"CAST", cast_to},
      {"CEIL", of_one<ceiling>},
      {"COMPLEX_ABS", complex_abs},
      {"CONCATENATION", concatenation},
      {"CONV_2D", conv},
      {"CONV_3D", conv_3d},
      {"CONV_3D_TRANSPOSE", conv_3d_transpose},
      {"COS", float_function<Function::cos>},
      {"CUMSUM", cumsum},
      {"CUSTOM 'AvgPool3D'", average_pool_3d},
      {"CUSTOM 'Convolution2DTransposeBias'", transposed_conv_with_bias},
      {"CUSTOM 'FlexAvgPool3D'", average_pool_3d},
      {"CUSTOM 'FlexMaxPool3D'", max_pool_3d},
      {"CUSTOM 'MaxPool3D'", max_pool_3d},
      {"CUSTOM 'MaxPoolingWithArgmax2D'", max_pool_with_argmax},
      {"CUSTOM 'MaxUnpooling2D'", max_unpool},
      {"CUSTOM 'TFLite_Detection_PostProcess'", detection_post_process},
      {"DENSIFY", densify},
      {"DEPTHWISE_CONV_2D", depthwise_conv},
      {"DEPTH_TO_SPACE", to_space},
      {"DEQUANTIZE", convert},
      {"DIV", activated_arithmetic<Arithmetic::divide, schema::DivOptions>},
      {"DYNAMIC_UPDATE_SLICE", dynamic_update_slice},
      {"ELU", elu_of},
      {"EMBEDDING_LOOKUP", embedding_lookup},
      {"EQUAL", comparison<Relation::equal>},
      {"EXP", function<Function::exp>},
      {"EXPAND_DIMS", expand_dims},
      {"FILL", fill},
      {"FLOOR", float_function<Function::floor>},
      {"FLOOR_DIV", rounding_down<whole_quotient>},
      {"FLOOR_MOD", rounding_down<remainder_of>},
      {"FULLY_CONNECTED", fully_connected},
      {"GATHER", gather},
      {"GATHER_ND", gather_nd},
      {"GELU", gelu_of},
      {"GREATER", comparison<Relation::greater>},
      {"GREATER_EQUAL", comparison<Relation::greater_equal>},
      {"HARD_SWISH", function<Function::hard_swish>},
      {"IF", if_then},
      {"IMAG", imaginary_part},
      {"L2_NORMALIZATION", l2_normalization},
      {"LEAKY_RELU", leaky_relu},
      {"LESS", comparison<Relation::less>},
      {"LESS_EQUAL", comparison<Relation::less_equal>},
      {"LOCAL_RESPONSE_NORMALIZATION", local_response_normalization},
      {"LOG", function<Function::log>},
      {"LOGICAL_AND", of_two<logical_and>},
      {"LOGICAL_NOT", of_one<logical_not>},
      {"LOGICAL_OR", of_two<logical_or>},
      {"LOGISTIC", function<Function::logistic>},
      {"LOG_SOFTMAX", log_softmax_of},
      {"LSTM", lstm_step},
      {"MAXIMUM", extreme<Arithmetic::maximum>},
      {"MAX_POOL_2D", max_pool},
      {"MEAN", reduce_mean},
      {"MINIMUM", extreme<Arithmetic::minimum>},
      {"MIRROR_PAD", mirror_pad},
      {"MUL", activated_arithmetic<Arithmetic::multiply, schema::MulOptions>},
      {"NEG", of_one<negated>},
      {"NON_MAX_SUPPRESSION_V4", non_max_suppression},
      {"NON_MAX_SUPPRESSION_V5", non_max_suppression},
      {"NOT_EQUAL", comparison<Relation::unequal>},
      {"ONE_HOT", one_hot_of},
      {"PACK", pack},
      {"PAD", constant_pad},
      {"PADV2", constant_pad},
      {"POW", arithmetic<Arithmetic::power>},
      {"PRELU", prelu},
      {"QUANTIZE", convert},
      {"RANGE", range},
      {"RANK", rank_of},
      {"READ_VARIABLE", read_variable},
      {"REAL", real_part},
      {"REDUCE_ALL", reduce_all},
      {"REDUCE_ANY", reduce_any},
      {"REDUCE_MAX", reduce_max},
      {"REDUCE_MIN", reduce_min},
      {"REDUCE_PROD", reduce_prod},
      {"RELU", relu<0>},
      {"RELU6", relu<0, 6>},
      {"RELU_0_TO_1", relu<0, 1>},
      {"RELU_N1_TO_1", relu<-1, 1>},
      {"RESHAPE", reshape},
      {"RESIZE_BILINEAR", resize_bilinear},
      {"RESIZE_NEAREST_NEIGHBOR", resize_nearest},
      {"REVERSE_V2", reverse},
      {"RFFT2D", rfft_2d},
      {"RNN", rnn_step},
      {"ROUND", float_function<Function::round>},
      {"RSQRT", rsqrt},
      {"SCATTER_ND", scatter_nd},
      {"SELECT", select<1>},
      {"SELECT_V2", select<2>},
      {"SHAPE", shape_of},
      {"SIGN", of_one<sign_of>},
      {"SIN", float_function<Function::sin>},
      {"SLICE", slice},
      {"SOFTMAX", softmax},
      {"SPACE_TO_BATCH_ND", space_to_batch},
      {"SPACE_TO_DEPTH", to_depth},
      {"SPLIT", split_evenly},
      {"SPLIT_V", split_by_sizes},
      {"SQRT", function<Function::sqrt>},
      {"SQUARE", square},
      {"SQUARED_DIFFERENCE", squared_difference},
      {"SQUEEZE", squeeze},
      {"STABLEHLO_COMPOSITE", composite},
      {"STRIDED_SLICE", strided_slice},
      {"SUB", add_or_subtract<Arithmetic::subtract, schema::SubOptions>},
      {"SUM", reduce_sum},
      {"SVDF", svdf},
      {"TANH", function<Function::tanh>},
      {"TILE", tile_of},
      {"TOPK_V2", top_k_of},
      {"TRANSPOSE", transpose},
      {"TRANSPOSE_CONV", transpose_conv},
      {"UNIDIRECTIONAL_SEQUENCE_LSTM", sequence_lstm},
      {"UNIDIRECTIONAL_SEQUENCE_RNN", sequence_rnn},
      {"UNPACK", unpack},
      {"VAR_HANDLE", var_handle},
      {"WHILE", while_loop},
      {"ZEROS_LIKE", zeros_like},
  };
  return translators;
}

Translator find_translator(std::string_view kind) {
  const auto found = operator_table().find(kind);
  return found == operator_table().end() ? nullptr : found->second;
}

}  // namespace convmill::importer::tflite
