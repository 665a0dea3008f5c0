#include "import/relay/operators.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "import/common/composites.h"
#include "import/common/functions.h"
#include "import/common/logic.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "import/relay/movement.h"
#include "import/relay/quantized.h"
#include "import/relay/resize.h"
#include "import/relay/statistics.h"
#include "import/relay/windows.h"

namespace convmill::importer::relay {
namespace {

using Arithmetic = graph::Binary::Kind;
using UnaryKind = graph::Unary::Kind;
using Reducer = graph::Reduction::Kind;
using PoolKind = graph::Pool2d::Kind;

/// `function` with its arguments after the node fixed.
template <auto function, auto... arguments>
auto with(Node& node) {
  return function(node, arguments...);
}

/// The `qnn` form of a convolution or dense layer.
template <auto layer>
ValueId qnn(Node& node) {
  check_qnn_layer(node);
  return layer(node);
}

std::optional<Shape> per_channel_shape(Node& node) { return Shape{node.shape(node.input(0))[node.axis(1)]}; }

std::optional<Shape> last_axis_shape(Node& node) { return Shape{node.shape(node.input(0))[node.axis(-1)]}; }

std::optional<Shape> dense_shape(Node& node) {
  const Shape data = node.shape(node.input(0));
  if (!node.attributes.has("units") || data.empty()) return std::nullopt;
  return Shape{node.attributes.integer("units"), data.back()};
}

ValueId fully_connected(Node& node) {
  const ValueId data = factor(node, 0, node.input(0)), weights = factor(node, 1, node.input(1), 0);
  const ValueId result = in_out_dtype(
      node, dense(node, data, {weights}, bias_for(node, node.rank(weights) == 2 ? node.shape(weights)[0] : 1),
                  sum_element(node)));
  const int64_t outputs = node.shape(result).back();
  if (const int64_t units = node.attributes.integer("units", outputs); units != outputs)
    throw refusal("units is {}, but the weights give {}", units, outputs);
  return result;
}

ValueId combined(Node& node, Arithmetic kind, ValueId a, ValueId b) {
  return is_float(node.dtype(a)) ? binary(node, kind, a, b) : integer_binary(node, kind, a, b);
}

ValueId bias_add(Node& node) {
  const ValueId data = node.input(0), bias = node.input(1);
  const int axis = node.axis(1);
  if (node.shape(bias) != per_channel_shape(node))
    throw refusal("the bias has the shape {}, but axis {} of the data has an extent of {}", to_string(node.shape(bias)),
                  axis, node.shape(data)[axis]);
  return combined(node, Arithmetic::add, data, aligned_at(node, bias, axis, node.rank(data)));
}

ValueId arithmetic(Node& node, Arithmetic kind) { return combined(node, kind, node.input(0), node.input(1)); }

ValueId function(Node& node, UnaryKind kind) { return node.add(graph::Unary{kind}, {node.input(0)}); }

template <auto operation>
ValueId of_one(Node& node) {
  return operation(node, node.input(0));
}

ValueId comparison(Node& node, Relation relation) { return compare(node, relation, node.input(0), node.input(1)); }

ValueId where_of(Node& node) {
  return where(node, cast(node, node.input(0), DType::boolean), node.input(1), node.input(2));
}

/// For integer data the bounds lose their fractions. A Clamp's floats cannot hold every int32.
ValueId limited(Node& node, double low, double high) {
  ValueId data = node.input(0);
  const DType dtype = node.dtype(data);
  if (!(low <= high)) throw refusal("the range from {} to {} is empty", low, high);
  if (!is_float(dtype)) {
    const auto least = static_cast<double>(std::max<int64_t>(lowest(dtype), INT32_MIN));
    const auto most = static_cast<double>(std::min<int64_t>(highest(dtype), INT32_MAX));
    low = std::clamp(std::trunc(low), least, most);
    high = std::clamp(std::trunc(high), least, most);
  }
  if (dtype != DType::int32) {
    const graph::Clamp range{static_cast<float>(round_to(DType::float32, low)),
                             static_cast<float>(round_to(DType::float32, high))};
    return node.add(range, {data});
  }
  data = integer_binary(node, Arithmetic::maximum, data, node.add_constant(Array::of(dtype, {}, {low})));
  return integer_binary(node, Arithmetic::minimum, data, node.add_constant(Array::of(dtype, {}, {high})));
}

ValueId relu(Node& node) { return limited(node, 0, INFINITY); }

ValueId clip(Node& node) { return limited(node, node.attributes.real("a_min"), node.attributes.real("a_max")); }

ValueId leaky_relu(Node& node) {
  const ValueId data = node.input(0);
  return binary(node, Arithmetic::prelu, data, node.add_scalar(node.dtype(data), node.attributes.real("alpha", 0.25)));
}

ValueId prelu(Node& node) {
  const ValueId data = node.input(0), slopes = node.input(1);
  if (node.shape(slopes) != per_channel_shape(node))
    throw refusal("the slopes have the shape {}, but the data has {}", to_string(node.shape(slopes)),
                  to_string(node.shape(data)));
  return binary(node, Arithmetic::prelu, data, aligned_at(node, slopes, node.axis(1), node.rank(data)));
}

ValueId cast_to(Node& node) { return cast(node, node.input(0), dtype_of(node.attributes.text("dtype"))); }

ValueId identity(Node& node) { return node.input(0); }

ValueId dropout(Node& node) {
  node.attributes.ignore("rate");
  return node.input(0);
}

}  // namespace

DType dtype_of(std::string_view name) {
  const std::optional<DType> dtype = dtype_named(name);
  if (!dtype) throw refusal("the type {} is not supported", quote(name));
  return *dtype;
}

int Node::axis(int64_t fallback) { return normalize_axis(attributes.integer("axis", fallback), rank(input(0))); }

std::optional<graph::Element> Node::out_element() {
  const std::string name = attributes.text("out_dtype", "");
  return name.empty() ? std::nullopt : std::optional{graph::Element{dtype_of(name)}};
}

const std::map<std::string_view, Operator>& operator_table() {
  static const std::map<std::string_view, Operator> operators{
      {"abs", {of_one<absolute>}},
      {"add", {.translate = with<arithmetic, Arithmetic::add>, .arguments = 2, .takes_sums = true}},
      {"annotation.stop_fusion", {identity}},
      {"argmax", {with<reduced, Reducer::arg_max>}},
      {"argmin", {arg_min}},
      {"atan", {with<function, UnaryKind::atan>}},
      {"broadcast_to", {broadcast_to}},
      {"cast", {cast_to}},
      {"ceil", {of_one<ceiling>}},
      {"clip", {clip}},
      {"concatenate", {.translate = concatenate, .tuples = 1}},
      {"copy", {identity}},
      {"divide", {with<arithmetic, Arithmetic::divide>, 2}},
      {"equal", {with<comparison, Relation::equal>, 2}},
      {"erf", {with<function, UnaryKind::erf>}},
      {"exp", {with<function, UnaryKind::exp>}},
      {"expand_dims", {expand_dims}},
      {"fixed_point_multiply", {.translate = fixed_point_multiply, .takes_sums = true}},
      {"fixed_point_multiply_per_axis",
       {.translate = fixed_point_multiply_per_axis, .arguments = 4, .takes_sums = true}},
      {"floor", {with<function, UnaryKind::floor>}},
      {"greater", {with<comparison, Relation::greater>, 2}},
      {"greater_equal", {with<comparison, Relation::greater_equal>, 2}},
      {"image.resize2d", {with<resize, 2>}},
      {"image.resize3d", {with<resize, 3>}},
      {"layout_transform", {layout_transform}},
      {"less", {with<comparison, Relation::less>, 2}},
      {"less_equal", {with<comparison, Relation::less_equal>, 2}},
      {"log", {with<function, UnaryKind::log>}},
      {"max", {with<reduced, Reducer::max>}},
      {"maximum", {with<arithmetic, Arithmetic::maximum>, 2}},
      {"mean", {reduce_mean}},
      {"min", {reduce_min}},
      {"minimum", {with<arithmetic, Arithmetic::minimum>, 2}},
      {"multiply", {with<arithmetic, Arithmetic::multiply>, 2}},
      {"negative", {of_one<negated>}},
      {"nn.adaptive_avg_pool2d", {with<adaptive_pool, PoolKind::average>}},
      {"nn.adaptive_avg_pool3d", {with<adaptive_pool3d, PoolKind::average>}},
      {"nn.adaptive_max_pool2d", {with<adaptive_pool, PoolKind::max>}},
      {"nn.adaptive_max_pool3d", {with<adaptive_pool3d, PoolKind::max>}},
      {"nn.avg_pool1d", {with<pool, PoolKind::average, 1>}},
      {"nn.avg_pool2d", {with<pool, PoolKind::average, 2>}},
      {"nn.avg_pool3d", {with<pool, PoolKind::average, 3>}},
      {"nn.batch_flatten", {batch_flatten}},
      {"nn.batch_norm",
       {.translate = batch_normalization, .arguments = 5, .weight_shape = per_channel_shape, .fields = 3}},
      {"nn.bias_add", {.translate = bias_add, .arguments = 2, .weight_shape = per_channel_shape, .takes_sums = true}},
      {"nn.conv1d", {with<conv, 1>, 2, with<kernel_shape, 1, false>}},
      {"nn.conv1d_transpose", {with<conv_transpose, 1>, 2, with<kernel_shape, 1, true>}},
      {"nn.conv2d", {with<conv, 2>, 2, with<kernel_shape, 2, false>}},
      {"nn.conv2d_transpose", {with<conv_transpose, 2>, 2, with<kernel_shape, 2, true>}},
      {"nn.conv3d", {with<conv, 3>, 2, with<kernel_shape, 3, false>}},
      {"nn.conv3d_transpose", {with<conv_transpose, 3>, 2, with<kernel_shape, 3, true>}},
      {"nn.dense", {fully_connected, 2, dense_shape}},
      {"nn.depth_to_space", {to_space}},
      {"nn.dropout", {.translate = dropout, .fields = 2}},
      {"nn.global_avg_pool2d", {with<pool_whole, PoolKind::average>}},
      {"nn.global_max_pool2d", {with<pool_whole, PoolKind::max>}},
      {"nn.group_norm", {group_normalization, 3, per_channel_shape}},
      {"nn.instance_norm", {instance_normalization, 3, per_channel_shape}},
      {"nn.layer_norm", {layer_normalization, 3, last_axis_shape}},
      {"nn.leaky_relu", {leaky_relu}},
      {"nn.log_softmax", {log_softmax_of}},
      {"nn.lrn", {lrn}},
      {"nn.max_pool1d", {with<pool, PoolKind::max, 1>}},
      {"nn.max_pool2d", {with<pool, PoolKind::max, 2>}},
      {"nn.max_pool3d", {with<pool, PoolKind::max, 3>}},
      {"nn.pad", {pad_axes, 2}},
      {"nn.prelu", {prelu, 2, per_channel_shape}},
      {"nn.relu", {relu}},
      {"nn.softmax", {softmax}},
      {"nn.space_to_depth", {to_depth}},
      {"nn.upsampling", {with<upsampling, 2>}},
      {"nn.upsampling3d", {with<upsampling, 3>}},
      {"not_equal", {with<comparison, Relation::unequal>, 2}},
      {"power", {with<arithmetic, Arithmetic::power>, 2}},
      {"qnn.add", {with<qnn_arithmetic, Arithmetic::add>, 8}},
      {"qnn.concatenate", {.translate = qnn_concatenate, .arguments = 5, .tuples = 3}},
      {"qnn.conv2d", {qnn<with<conv, 2>>, 6, with<kernel_shape, 2, false>}},
      {"qnn.conv2d_transpose", {qnn<with<conv_transpose, 2>>, 6, with<kernel_shape, 2, true>}},
      {"qnn.dense", {qnn<fully_connected>, 6, dense_shape}},
      {"qnn.dequantize", {.translate = dequantize, .arguments = 3, .takes_sums = true}},
      {"qnn.mul", {with<qnn_arithmetic, Arithmetic::multiply>, 8}},
      {"qnn.quantize", {quantize, 3}},
      {"qnn.requantize", {.translate = requantize, .arguments = 5, .takes_sums = true}},
      {"qnn.subtract", {with<qnn_arithmetic, Arithmetic::subtract>, 8}},
      {"reshape", {reshape}},
      {"reverse", {reverse}},
      {"right_shift", {.translate = with<arithmetic, Arithmetic::shift_right>, .arguments = 2, .takes_sums = true}},
      {"rsqrt", {of_one<inverse_root>}},
      {"sigmoid", {with<function, UnaryKind::logistic>}},
      {"split", {.translate = split_up, .fields = 1}},
      {"sqrt", {with<function, UnaryKind::sqrt>}},
      {"squeeze", {squeeze}},
      {"strided_slice", {strided_slice}},
      {"subtract", {with<arithmetic, Arithmetic::subtract>, 2}},
      {"sum", {with<reduced, Reducer::sum>}},
      {"take", {take_from, 2}},
      {"tanh", {with<function, UnaryKind::tanh>}},
      {"tile", {tile_of}},
      {"transpose", {transpose}},
      {"where", {where_of, 3}},
  };
  return operators;
}

const Operator* find_operator(std::string_view name) {
  const auto found = operator_table().find(name);
  return found == operator_table().end() ? nullptr : &found->second;
}

}  // namespace convmill::importer::relay
