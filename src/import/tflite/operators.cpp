#include "import/tflite/operators.h"

#include <map>

#include "import/common/composites.h"
#include "import/common/shapes.h"
#include "import/common/windows.h"

namespace convmill::importer::tflite {
namespace {

using Arithmetic = graph::Binary::Kind;
using schema::Activation;

template <class Options>
const Options* optional_options(const Operator& op) {
  return op.stored.options_type() == schema::OptionsTraits<Options>::enum_value
             ? static_cast<const Options*>(op.stored.options())
             : nullptr;
}

template <class Options>
const Options& options_of(const Operator& op) {
  const auto* options = optional_options<Options>(op);
  if (options == nullptr) throw refusal("its options are missing");
  return *options;
}

Shape rank4_shape(const Operator& op, size_t index, std::string_view role) {
  Shape shape = op.shape(op.input(index));
  if (shape.size() != 4) throw refusal("{} has the shape {}, but must have rank 4", role, to_string(shape));
  return shape;
}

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

ValueId activated(Operator& op, ValueId value, Activation activation) {
  return activation == Activation::NONE ? value : op.add_step(clamp_of(activation), {value});
}

graph::Slide padded(schema::Padding padding, const graph::Slide& slide, int64_t extent, int64_t taps) {
  if (padding == schema::Padding::SAME) return pad_same(slide, extent, taps);
  if (padding != schema::Padding::VALID) throw refusal("there is no padding mode {}", static_cast<int>(padding));
  return slide;
}

/// A filter or a bias, which a float layer may store as int8 or float16.
ValueId widened(Operator& op, ValueId weights) {
  const bool narrow = op.dtype(weights) == DType::int8 || op.dtype(weights) == DType::float16;
  if (!narrow || op.dtype(op.input(0)) != DType::float32) return weights;
  return op.add_step(graph::Convert{}, {weights}, graph::Element{DType::float32});
}

std::optional<ValueId> bias_of(Operator& op) {
  const std::optional<ValueId> bias = op.optional_input(2);
  if (!bias) return std::nullopt;
  return widened(op, op.reshape(*bias, {element_count(op.shape(*bias))}));
}

/// A depthwise filter is (1, h, w, outputs), so in both layouts the groups follow from the filter's input channels.
template <class Options, graph::FilterLayout layout>
ValueId convolution(Operator& op) {
  const auto& options = options_of<Options>(op);
  const Shape data = rank4_shape(op, 0, "the data"), filter = rank4_shape(op, 1, "the filter");
  if (data[3] % filter[layout.i] != 0)
    throw refusal("the data has {} channels, but the filter takes {}", data[3], filter[layout.i]);
  const graph::Conv2d conv{
      .rows = padded(options.padding(), {options.stride_h(), options.dilation_h()}, data[1], filter[layout.h]),
      .columns = padded(options.padding(), {options.stride_w(), options.dilation_w()}, data[2], filter[layout.w]),
      .groups = data[3] / filter[layout.i],
      .filter_layout = layout,
      .rounds_scale_product = op.dtype(op.input(0)) == DType::uint8};
  std::vector<ValueId> inputs{op.input(0), widened(op, op.input(1))};
  if (const std::optional<ValueId> bias = bias_of(op)) inputs.push_back(*bias);
  return activated(op, op.add(conv, inputs, element_of(op.output)), options.activation());
}

ValueId fully_connected(Operator& op) {
  const auto* options = optional_options<schema::FullyConnectedOptions>(op);
  if (options != nullptr && options->weights_format() != 0) throw refusal("shuffled weights are not supported");
  const bool one_scale = op.type(op.input(0)).quantization && !op.type(op.input(1)).per_channel();
  const Weights weights{.matrix = widened(op, op.input(1)), .rounds_scale_product = one_scale};
  const std::optional<ValueId> bias = bias_of(op);
  ValueId data = op.input(0);
  if ((options == nullptr || !options->keep_num_dims()) && op.rank(weights.matrix) == 2)
    data = op.reshape(data, infer_extent(op.shape(data), {-1, op.shape(weights.matrix)[1]}));
  return activated(op, dense(op, data, weights, bias, element_of(op.output)),
                   options == nullptr ? Activation::NONE : options->activation());
}

template <graph::Pool2d::Kind kind>
ValueId pool(Operator& op) {
  const auto& options = options_of<schema::PoolOptions>(op);
  const Shape data = rank4_shape(op, 0, "the data");
  const graph::Pool2d window{.kind = kind,
                             .height = options.height(),
                             .width = options.width(),
                             .rows = padded(options.padding(), {options.stride_h()}, data[1], options.height()),
                             .columns = padded(options.padding(), {options.stride_w()}, data[2], options.width())};
  return activated(op, op.add(window, {op.input(0)}), options.activation());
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

ValueId reduce_mean(Operator& op) {
  const auto* options = optional_options<schema::ReducerOptions>(op);
  return mean(op, op.input(0), op.integers(1, "the axes"), options != nullptr && options->keep_dims(),
              element_of(op.output));
}

ValueId reshape(Operator& op) {
  const auto* options = optional_options<schema::ReshapeOptions>(op);
  const std::optional<ValueId> given = op.optional_input(1);
  const Shape target = given && op.rank(*given) == 1 ? op.integers(1, "the shape")
                       : options != nullptr          ? short_list(options->new_shape())
                                                     : short_list(op.output.shape());
  return op.add(graph::Reshape{infer_extent(op.shape(op.input(0)), target)}, {op.input(0)});
}

ValueId squeeze(Operator& op) {
  const auto* options = optional_options<schema::SqueezeOptions>(op);
  const std::vector<int64_t> axes = short_list(options == nullptr ? nullptr : options->axes());
  return op.add(graph::Reshape{squeezed(op.shape(op.input(0)), axes)}, {op.input(0)});
}

ValueId expand_dims(Operator& op) {
  return op.add(graph::Reshape{unsqueezed(op.shape(op.input(0)), op.integers(1, "the axis"))}, {op.input(0)});
}

ValueId transpose(Operator& op) {
  return op.add(graph::Transpose{permutation(op.integers(1, "the axes"), op.rank(op.input(0)))}, {op.input(0)});
}

ValueId constant_pad(Operator& op) {
  const std::optional<ValueId> value = op.optional_input(2);
  return pad(op, op.input(0), op.integers(1, "the paddings"), value ? op.scalar(*value, "the padding value") : 0);
}

ValueId convert(Operator& op) { return op.add(graph::Convert{}, {op.input(0)}, element_of(op.output)); }

}  // namespace

Translator find_translator(std::string_view kind) {
  static const std::map<std::string_view, Translator> translators{
      {"ADD", activated_arithmetic<Arithmetic::add, schema::AddOptions>},
      {"AVERAGE_POOL_2D", pool<graph::Pool2d::Kind::average>},
      {"CONV_2D", convolution<schema::ConvOptions, graph::ohwi>},
      {"DEPTHWISE_CONV_2D", convolution<schema::DepthwiseOptions, graph::ihwo>},
      {"DEQUANTIZE", convert},
      {"DIV", activated_arithmetic<Arithmetic::divide, schema::DivOptions>},
      {"EXPAND_DIMS", expand_dims},
      {"FULLY_CONNECTED", fully_connected},
      {"MAXIMUM", arithmetic<Arithmetic::maximum>},
      {"MAX_POOL_2D", pool<graph::Pool2d::Kind::max>},
      {"MEAN", reduce_mean},
      {"MINIMUM", arithmetic<Arithmetic::minimum>},
      {"MUL", activated_arithmetic<Arithmetic::multiply, schema::MulOptions>},
      {"PAD", constant_pad},
      {"PADV2", constant_pad},
      {"QUANTIZE", convert},
      {"RELU", relu<Activation::RELU>},
      {"RELU6", relu<Activation::RELU6>},
      {"RELU_N1_TO_1", relu<Activation::RELU_N1_TO_1>},
      {"RESHAPE", reshape},
      {"SOFTMAX", softmax},
      {"SQUEEZE", squeeze},
      {"SUB", activated_arithmetic<Arithmetic::subtract, schema::SubOptions>},
      {"TRANSPOSE", transpose},
  };
  const auto found = translators.find(kind);
  return found == translators.end() ? nullptr : found->second;
}

}  // namespace convmill::importer::tflite
