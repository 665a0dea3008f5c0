#include "import/tflite/operators.h"

#include <map>

#include "import/common/composites.h"
#include "import/common/movement.h"
#include "import/common/shapes.h"
#include "import/tflite/functions.h"
#include "import/tflite/movement.h"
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
  return binary(op, kind, op.input(0), op.input(1), element_of(op.output));
}

template <Arithmetic kind, class Options>
ValueId activated_arithmetic(Operator& op) {
  const auto* options = optional_options<Options>(op);
  return activated(op, arithmetic<kind>(op), options == nullptr ? Activation::NONE : options->activation());
}

/// TFLite compares the stored values, whatever their scales.
template <Arithmetic kind>
ValueId extreme(Operator& op) {
  const graph::Element element = element_of(op.output);
  return binary(op, kind, op.reinterpret(op.input(0), element), op.reinterpret(op.input(1), element));
}

template <Function kind>
ValueId function(Operator& op) {
  return unary(op, kind);
}

/// Unlike a fused activation, one that stands alone may change the scale.
template <Activation activation>
ValueId relu(Operator& op) {
  const graph::Element element = element_of(op.output);
  ValueId data = op.input(0);
  if (op.type(data).quantization != element.quantization) data = op.add_step(graph::Convert{}, {data}, element);
  return op.add(clamp_of(activation), {data});
}

ValueId softmax(Operator& op) {
  const graph::Softmax last_axis{normalize_axis(-1, op.rank(op.input(0))),
                                 options_of<schema::SoftmaxOptions>(op).beta()};
  return op.add(last_axis, {op.input(0)}, element_of(op.output));
}

ValueId reduced(Operator& op, std::optional<graph::Reduction::Kind> kind) {
  const auto* options = optional_options<schema::ReducerOptions>(op);
  const auto element = kind == graph::Reduction::Kind::max ? std::nullopt : std::optional{element_of(op.output)};
  return reduce(op, kind, op.input(0), op.integers(1, "the axes"), options != nullptr && options->keep_dims(), element);
}

ValueId reduce_mean(Operator& op) { return reduced(op, std::nullopt); }
ValueId reduce_sum(Operator& op) { return reduced(op, graph::Reduction::Kind::sum); }
ValueId reduce_max(Operator& op) { return reduced(op, graph::Reduction::Kind::max); }

ValueId arg_max(Operator& op) {
  return reduce(op, graph::Reduction::Kind::arg_max, op.input(0), op.integers(1, "the axis"), false,
                element_of(op.output));
}

ValueId l2_normalization(Operator& op) {
  const auto* options = optional_options<schema::L2NormOptions>(op);
  const ValueId data = op.input(0);
  const Activation activation = options == nullptr ? Activation::NONE : options->activation();
  if (!is_float(op.dtype(data)))
    return activated(op, op.add(graph::Normalize{}, {data}, element_of(op.output)), activation);
  const graph::Reduction sum{.axes = {normalize_axis(-1, op.rank(data))}};
  const ValueId squares = op.add_step(sum, {binary_step(op, Arithmetic::multiply, data, data)});
  const ValueId norm = op.add_step(graph::Clamp{.low = 1e-6F}, {op.add_step(graph::Unary{Function::sqrt}, {squares})});
  return activated(op, binary(op, Arithmetic::divide, data, norm), activation);
}

ValueId concatenation(Operator& op) {
  const auto& options = options_of<schema::ConcatOptions>(op);
  std::vector<ValueId> parts = op.all_inputs();
  for (ValueId& part : parts) part = rescaled_part(op, part);
  return activated(op, concat(op, parts, options.axis()), options.activation());
}

ValueId convert(Operator& op) { return op.add(graph::Convert{}, {op.input(0)}, element_of(op.output)); }

ValueId cast_to(Operator& op) {
  const graph::Element element = element_of(op.output);
  return op.reinterpret(cast(op, op.input(0), element.dtype), element);
}

}  // namespace

ValueId activated(Operator& op, ValueId value, Activation activation) {
  return activation == Activation::NONE ? value : op.add_step(clamp_of(activation), {value});
}

Shape rank4_shape(const Operator& op, size_t index, std::string_view role) {
  Shape shape = op.shape(op.input(index));
  if (shape.size() != 4) throw refusal("{} has the shape {}, but must have rank 4", role, to_string(shape));
  return shape;
}

const std::map<std::string_view, Translator>& operator_table() {
  static const std::map<std::string_view, Translator> translators{
      {"ADD", activated_arithmetic<Arithmetic::add, schema::AddOptions>},
      {"ARG_MAX", arg_max},
      {"AVERAGE_POOL_2D", average_pool},
      {"BATCH_TO_SPACE_ND", batch_to_space},
      {"CAST", cast_to},
      {"CONCATENATION", concatenation},
      {"CONV_2D", conv},
      {"DEPTHWISE_CONV_2D", depthwise_conv},
      {"DEPTH_TO_SPACE", to_space},
      {"DEQUANTIZE", convert},
      {"DIV", activated_arithmetic<Arithmetic::divide, schema::DivOptions>},
      {"EXP", function<Function::exp>},
      {"EXPAND_DIMS", expand_dims},
      {"FULLY_CONNECTED", fully_connected},
      {"GATHER", gather},
      {"GELU", gelu_of},
      {"HARD_SWISH", function<Function::hard_swish>},
      {"L2_NORMALIZATION", l2_normalization},
      {"LEAKY_RELU", leaky_relu},
      {"LOG", function<Function::log>},
      {"LOGISTIC", function<Function::logistic>},
      {"MAXIMUM", extreme<Arithmetic::maximum>},
      {"MAX_POOL_2D", max_pool},
      {"MEAN", reduce_mean},
      {"MINIMUM", extreme<Arithmetic::minimum>},
      {"MIRROR_PAD", mirror_pad},
      {"MUL", activated_arithmetic<Arithmetic::multiply, schema::MulOptions>},
      {"PACK", pack},
      {"PAD", constant_pad},
      {"PADV2", constant_pad},
      {"POW", arithmetic<Arithmetic::power>},
      {"PRELU", prelu},
      {"QUANTIZE", convert},
      {"REDUCE_MAX", reduce_max},
      {"RELU", relu<Activation::RELU>},
      {"RELU6", relu<Activation::RELU6>},
      {"RELU_N1_TO_1", relu<Activation::RELU_N1_TO_1>},
      {"RESHAPE", reshape},
      {"RESIZE_BILINEAR", resize_bilinear},
      {"RESIZE_NEAREST_NEIGHBOR", resize_nearest},
      {"SHAPE", shape_of},
      {"SLICE", slice},
      {"SOFTMAX", softmax},
      {"SPACE_TO_BATCH_ND", space_to_batch},
      {"SPACE_TO_DEPTH", to_depth},
      {"SPLIT", split_evenly},
      {"SPLIT_V", split_by_sizes},
      {"SQRT", function<Function::sqrt>},
      {"SQUEEZE", squeeze},
      {"STRIDED_SLICE", strided_slice},
      {"SUB", activated_arithmetic<Arithmetic::subtract, schema::SubOptions>},
      {"SUM", reduce_sum},
      {"TANH", function<Function::tanh>},
      {"TRANSPOSE", transpose},
      {"TRANSPOSE_CONV", transpose_conv},
      {"UNPACK", unpack},
  };
  return translators;
}

Translator find_translator(std::string_view kind) {
  const auto found = operator_table().find(kind);
  return found == operator_table().end() ? nullptr : found->second;
}

}  // namespace convmill::importer::tflite
