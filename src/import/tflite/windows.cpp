#include "import/tflite/windows.h"

#include <type_traits>

#include "import/common/composites.h"
#include "import/common/movement.h"
#include "import/common/shapes.h"
#include "import/common/volumes.h"
#include "import/common/windows.h"

namespace convmill::importer::tflite {
namespace {

/// A filter or a bias, which a float layer may store in another type.
ValueId widened(Operator& op, ValueId weights, ValueId data) {
  return op.dtype(data) == DType::float32 ? as_floats(op, weights) : weights;
}

Slides volume_slides(const schema::Conv3dOptions& options, const Shape& volume, const Shape& filter) {
  if (volume.size() != 5 || filter.size() != 5)
    throw refusal("the shapes {} and {} must have rank 5", to_string(volume), to_string(filter));
  Slides slides{{options.stride_d(), options.dilation_d()},
                {options.stride_h(), options.dilation_h()},
                {options.stride_w(), options.dilation_w()}};
  for (size_t k = 0; k < 3; ++k) slides[k] = padded(options.padding(), slides[k], volume[1 + k], filter[k]);
  return slides;
}

std::optional<ValueId> bias_of(Operator& op) {
  const std::optional<ValueId> bias = op.optional_input(2);
  if (!bias) return std::nullopt;
  return widened(op, op.reshape(*bias, {element_count(op.shape(*bias))}), op.input(0));
}

/// The option `quantized_bias_type` gives the type of a 16x8 layer's sums, which decides how they are rounded. The
/// graph goes by the bias, so a layer that has 32-bit sums and no bias gets one of zeros.
std::optional<ValueId> with_stated_type(Operator& op, std::optional<ValueId> bias, schema::TensorType stated,
                                        int64_t outputs) {
  if (element_of(op.output()).dtype != DType::int16 || stated == schema::TensorType::FLOAT32) return bias;
  const DType dtype = stated == schema::TensorType::INT32 ? DType::int32 : DType::int64;
  if ((dtype == DType::int64 && stated != schema::TensorType::INT64) || (bias && op.dtype(*bias) != dtype))
    throw refusal("quantized_bias_type is {}, but must be INT32 or INT64, as the bias is", EnumNameTensorType(stated));
  return bias || dtype == DType::int64 ? bias : op.add_constant(op.budget().allocate(dtype, {outputs}));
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
  std::vector<ValueId> inputs{op.input(0), widened(op, op.input(1), op.input(0))};
  std::optional<ValueId> bias = bias_of(op);
  if constexpr (std::is_same_v<Options, schema::ConvOptions>)
    bias = with_stated_type(op, bias, options.quantized_bias_type(), filter[layout.o]);
  if (bias) inputs.push_back(*bias);
  return activated(op, op.add(conv, inputs, element_of(op.output())), options.activation());
}

ValueId pool(Operator& op, graph::Pool2d::Kind kind) {
  const auto& options = options_of<schema::PoolOptions>(op);
  const Shape data = rank4_shape(op, 0, "the data");
  const graph::Pool2d window{.kind = kind,
                             .height = options.height(),
                             .width = options.width(),
                             .rows = padded(options.padding(), {options.stride_h()}, data[1], options.height()),
                             .columns = padded(options.padding(), {options.stride_w()}, data[2], options.width())};
  return activated(op, op.add(window, {op.input(0)}), options.activation());
}

}  // namespace

graph::Slide padded(schema::Padding padding, const graph::Slide& slide, int64_t extent, int64_t taps) {
  if (padding == schema::Padding::SAME) return pad_same(slide, extent, taps);
  if (padding != schema::Padding::VALID) throw refusal("there is no padding mode {}", static_cast<int>(padding));
  return slide;
}

ValueId conv(Operator& op) { return convolution<schema::ConvOptions, graph::ohwi>(op); }
ValueId depthwise_conv(Operator& op) { return convolution<schema::DepthwiseOptions, graph::ihwo>(op); }

/// A shape that comes at run time must be the one that the model declares for the result, or the run fails.
ValueId transpose_conv(Operator& op) {
  const auto& options = options_of<schema::TransposeConvOptions>(op);
  const Shape result = op.is_constant(op.input(0)) ? op.integers(0, "the shape") : short_list(op.output().shape());
  rank4_shape(op, 2, "the data");
  const Shape filter = rank4_shape(op, 1, "the filter");
  check_shape("", result, DType::int8);
  if (result.size() != 4) throw refusal("the result has the shape {}, but must have rank 4", to_string(result));
  const graph::Conv2d conv{.rows = padded(options.padding(), {options.stride_h()}, result[1], filter[1]),
                           .columns = padded(options.padding(), {options.stride_w()}, result[2], filter[2]),
                           .rounds_scale_product = op.dtype(op.input(2)) == DType::uint8};
  const ValueId weights = op.reshape(widened(op, op.input(1), op.input(2)), unsqueezed(filter, {0}));
  const std::optional<ValueId> bias =
      with_stated_type(op, op.optional_input(3), options.quantized_bias_type(), filter[0]);
  const ValueId image =
      transposed_conv(op, conv, op.input(2), weights, bias, result[1], result[2], element_of(op.output()));
  if (!op.is_constant(op.input(0)))
    op.add_step(graph::Check{graph::Check::Kind::shape, op.shape(image), op.shape(image)}, {op.input(0)});
  return activated(op, image, options.activation());
}

/// The filter is DHWIO.
ValueId conv_3d(Operator& op) {
  const auto& options = options_of<schema::Conv3dOptions>(op);
  const ValueId data = op.input(0), filter = widened(op, op.input(1), data);
  const Slides slides = volume_slides(options, op.shape(data), op.shape(filter));
  const std::optional<ValueId> bias = bias_of(op);
  return activated(op,
                   conv3d(op, slides, op.shape(data)[4] / op.shape(filter)[3], data, move_axis(op, filter, 4, 0), bias,
                          element_of(op.output())),
                   options.activation());
}

/// The filter is DHWOI.
ValueId conv_3d_transpose(Operator& op) {
  const auto& options = options_of<schema::Conv3dOptions>(op);
  const Shape result = op.integers(0, "the shape");
  check_shape("", result, DType::int8);
  const ValueId data = op.input(2), stored = widened(op, op.input(1), data);
  const Slides slides = volume_slides(options, result, op.shape(stored));
  const ValueId filter = move_axis(op, stored, 3, 0);
  return activated(op,
                   transposed_conv3d(op, slides, data, op.reshape(filter, unsqueezed(op.shape(filter), {0})),
                                     op.optional_input(3), {result[1], result[2], result[3]}, element_of(op.output())),
                   options.activation());
}

ValueId fully_connected(Operator& op) {
  const auto* options = optional_options<schema::FullyConnectedOptions>(op);
  if (options != nullptr && options->weights_format() != 0) throw refusal("shuffled weights are not supported");
  if (options != nullptr && length(options->quant_spec()) > 0) throw refusal("the option quant_spec is not supported");
  const bool one_scale = op.type(op.input(0)).quantization && !op.type(op.input(1)).per_channel();
  const Weights weights{.matrix = widened(op, op.input(1), op.input(0)), .rounds_scale_product = one_scale};
  std::optional<ValueId> bias = bias_of(op);
  if (options != nullptr && op.rank(weights.matrix) == 2)
    bias = with_stated_type(op, bias, options->quantized_bias_type(), op.shape(weights.matrix)[0]);
  ValueId data = op.input(0);
  if ((options == nullptr || !options->keep_num_dims()) && op.rank(weights.matrix) == 2)
    data = op.reshape(data, infer_extent(op.shape(data), {-1, op.shape(weights.matrix)[1]}));
  return activated(op, dense(op, data, weights, bias, element_of(op.output())),
                   options == nullptr ? schema::Activation::NONE : options->activation());
}

ValueId batch_matmul(Operator& op) {
  const auto* options = optional_options<schema::BatchMatMulOptions>(op);
  const auto factor = [&](ValueId value, bool is_transposed) {
    if (!is_transposed) return value;
    std::vector<int64_t> axes = other_axes({-2, -1}, op.rank(value));
    axes.insert(axes.end(), {-1, -2});
    return op.transpose(value, permutation(axes, op.rank(value)));
  };
  const ValueId a = factor(op.input(0), options != nullptr && options->transposes_a());
  const ValueId b = factor(widened(op, op.input(1), a), options != nullptr && options->transposes_b());
  return matrix_product(op, a, b, element_of(op.output()), op.type(a).quantization.has_value());
}

ValueId average_pool(Operator& op) { return pool(op, graph::Pool2d::Kind::average); }
ValueId max_pool(Operator& op) { return pool(op, graph::Pool2d::Kind::max); }

}  // namespace convmill::importer::tflite
