#include "import/relay/quantized.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/fixed_point.h"
#include "import/common/composites.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill::importer::relay {
namespace {

using Ties = graph::Rescale::Ties;

/// The elements of a scalar or a vector; just one if they are all equal.
template <class T>
std::vector<T> distinct_elements(const Node& node, ValueId value, std::string_view role, DType dtype) {
  const Array array = node.constant(value, role);
  if (array.dtype() != dtype || array.size() == 0)
    throw refusal("{} is {}{}, but must be a scalar or a vector of {}", role, name_of(array.dtype()),
                  to_string(array.shape()), name_of(dtype));
  node.budget().spend(std::ssize(array.bytes()));
  const std::span<const T> all = array.elements<T>();
  return {all.begin(), std::ranges::count(all, all[0]) == std::ssize(all) ? all.begin() + 1 : all.end()};
}

std::vector<int32_t> zero_points_of(const Node& node, ValueId value) {
  return distinct_elements<int32_t>(node, value, "the zero point", DType::int32);
}

/// A scale and a zero point. If either is a vector, the attribute `axis_name` says along which axis of `data`.
graph::Quantization scaling_of(Node& node, ValueId data, ValueId scale, ValueId zero, std::string_view axis_name) {
  graph::Quantization scaling{distinct_elements<float>(node, scale, "the scale", DType::float32),
                              zero_points_of(node, zero)};
  for (const float each : scaling.scales)
    if (!std::isfinite(each) || each <= 0) throw refusal("the scale {} is not positive and finite", each);
  const int64_t axis = axis_name.empty() ? 0 : node.attributes.integer(axis_name, -1);
  if (!scaling.per_channel()) return scaling;
  if (axis_name.empty()) throw refusal("there is a scale or zero point for each channel where there must be only one");
  scaling.axis = normalize_axis(axis, node.rank(data));
  const int64_t channels = node.shape(data)[scaling.axis];
  for (const int64_t count : {std::ssize(scaling.scales), std::ssize(scaling.zero_points)})
    if (count != 1 && count != channels)
      throw refusal("there are {} scales or zero points, but axis {} has an extent of {}", count, axis, channels);
  return scaling;
}

/// The same from argument `first` and the next.
graph::Quantization scaling_at(Node& node, ValueId data, size_t first, std::string_view axis_name = "") {
  return scaling_of(node, data, node.input(first), node.input(first + 1), axis_name);
}

/// A constant that lies along one axis of `data`.
template <class T>
ValueId along(Node& node, ValueId data, int axis, DType dtype, const std::vector<T>& values) {
  Shape shape(node.rank(data), 1);
  if (values.size() > 1) shape[axis] = std::ssize(values);
  return node.add_constant(Array::of(dtype, shape, {values.begin(), values.end()}));
}

void check_integer(const Node& node, ValueId data) {
  if (is_float(node.dtype(data))) throw refusal("the data is {}, but must be an integer", name_of(node.dtype(data)));
}

/// The data less its zero points, as int32.
ValueId centred(Node& node, ValueId data, const graph::Quantization& scaling) {
  check_integer(node, data);
  const ValueId zeros = along(node, data, scaling.axis, DType::int32, scaling.zero_points);
  return integer_binary(node, graph::Binary::Kind::subtract, cast(node, data, DType::int32), zeros);
}

/// Takes integers from one scaling to another, which has a single scale.
ValueId rescaled(Node& node, ValueId data, const graph::Quantization& from, const graph::Quantization& to, DType dtype,
                 Ties ties = Ties::up) {
  std::vector<int64_t> multipliers, shifts;
  for (const float scale : from.scales) {
    const graph::Multiplier ratio{double{scale} / to.scale()};
    if (ratio.exponent > 30) throw refusal("the ratio of the scales {} and {} is over 2^30", scale, to.scale());
    multipliers.push_back(ratio.significand);
    shifts.push_back(31 - ratio.exponent);
  }
  const bool one_zero = from.zero_points.size() == 1;
  return node.add(graph::Rescale{ties, one_zero ? from.zero_point() : 0, to.zero_point()},
                  {one_zero ? data : centred(node, data, from), along(node, data, from.axis, DType::int32, multipliers),
                   along(node, data, from.axis, DType::int32, shifts)},
                  graph::Element{dtype});
}

ValueId quantized_constant(Node& node, const Array& data, const graph::Quantization& scaling, DType dtype) {
  Array result = node.budget().allocate(dtype, data.shape());
  const int64_t stride = scaling.per_channel() ? strides_of(data.shape())[scaling.axis] : 1;
  const int64_t channels = scaling.per_channel() ? data.shape()[scaling.axis] : 1;
  for (int64_t at = 0, size = data.size(); at < size; ++at) {
    const int64_t channel = at / stride % channels;
    const double steps = std::round(static_cast<float>(data.real(at)) / scaling.scale(channel));
    result.set_real(at, std::clamp((std::isnan(steps) ? 0 : steps) + scaling.zero_point(channel),
                                   static_cast<double>(lowest(dtype)), static_cast<double>(highest(dtype))));
  }
  return node.add_constant(result);
}

DType integer_out_dtype(Node& node, std::string_view fallback) {
  const std::string name = node.attributes.text("out_dtype", "");
  const DType dtype = dtype_of(name.empty() ? fallback : name);
  if (is_float(dtype) || dtype == DType::boolean || dtype == DType::int64)
    throw refusal("out_dtype is {}, but must be an integer of up to 32 bits", name_of(dtype));
  return dtype;
}

}  // namespace

ValueId factor(Node& node, size_t index, ValueId value, std::optional<int> axis) {
  if (is_float(node.dtype(value))) return value;
  if (size_of(node.dtype(value)) > 2)
    throw refusal("it multiplies {}, but integers must have 8 or 16 bits", name_of(node.dtype(value)));
  const std::optional<ValueId> zero = node.optional_input(index + 2);
  const graph::Quantization unit{{1}, zero ? zero_points_of(node, *zero) : std::vector{0}, axis.value_or(0)};
  if (unit.per_channel() && !axis) throw refusal("argument {} must have a single zero point", index);
  return node.reinterpret(value, {node.dtype(value), unit});
}

std::optional<ValueId> bias_for(Node& node, int64_t outputs) {
  if (node.dtype(node.input(0)) != DType::int16) return std::nullopt;
  return node.add_constant(node.budget().allocate(DType::int32, {outputs}));
}

std::optional<graph::Element> sum_element(Node& node) {
  if (is_float(node.dtype(node.input(0)))) return node.out_element();
  return graph::Element{DType::int32, graph::Quantization{{1}, {0}}};
}

ValueId in_out_dtype(Node& node, ValueId sums) {
  if (is_float(node.dtype(sums))) return sums;
  return cast(node, sums,
              integer_out_dtype(node, node.inputs.size() > 2 ? "int32" : name_of(node.dtype(node.input(0)))));
}

void check_qnn_layer(const Node& node) {
  if (node.inputs.size() != 6) throw refusal("there are {} arguments, but it takes 6", node.inputs.size());
  check_integer(node, node.input(0));
}

ValueId quantize(Node& node) {
  ValueId data = node.input(0);
  graph::Quantization scaling = scaling_at(node, data, 1, "axis");
  const DType dtype = integer_out_dtype(node, "int8");
  if (!is_float(node.dtype(data)))
    throw refusal("the data is {}, but must be floating-point", name_of(node.dtype(data)));
  if (node.is_constant(data)) return quantized_constant(node, node.constant(data, "the data"), scaling, dtype);
  if (dtype == DType::int32 || scaling.zero_points.size() > 1)
    throw refusal("only a constant can be quantised to int32, or with a zero point for each channel");
  if (scaling.per_channel()) {
    const ValueId scales = along(node, data, scaling.axis, DType::float32, scaling.scales);
    data = binary_step(node, graph::Binary::Kind::divide, cast(node, data, DType::float32), scales);
    scaling.scales = {1};
  }
  return node.add(graph::Convert{}, {data}, graph::Element{dtype, scaling});
}

ValueId dequantize(Node& node) {
  const ValueId data = node.input(0);
  const graph::Quantization scaling = scaling_at(node, data, 1, "axis");
  const graph::Element result = node.out_element().value_or(graph::Element{DType::float32});
  check_integer(node, data);
  if (!is_float(result.dtype)) throw refusal("out_dtype is {}, but must be floating-point", name_of(result.dtype));
  if (node.is_constant(data) || (!scaling.per_channel() && size_of(node.dtype(data)) <= 2))
    return node.add(graph::Convert{}, {node.reinterpret(data, {node.dtype(data), scaling})}, result);
  const ValueId steps = cast(node, centred(node, data, scaling), DType::float32);
  const ValueId scales = along(node, data, scaling.axis, DType::float32, scaling.scales);
  return cast(node, binary(node, graph::Binary::Kind::multiply, steps, scales), result.dtype);
}

/// Where the text leaves `compute_dtype` open, TVM goes by its target. We then take int64, as it does on most.
ValueId requantize(Node& node) {
  const ValueId data = node.input(0);
  const bool to_nearest = node.attributes.choice("rounding", {"None", "UPWARD", "TONEAREST"}) == "TONEAREST";
  const Ties ties = to_nearest ? Ties::away_from_zero : Ties::up;
  const std::string arithmetic = node.attributes.choice("compute_dtype", {"None", "int64", "float32", "float64"});
  const graph::Quantization from = scaling_at(node, data, 1, "axis"), to = scaling_at(node, data, 3);
  const DType dtype = integer_out_dtype(node, "int8");
  if (!arithmetic.starts_with("float")) return rescaled(node, data, from, to, dtype, ties);
  graph::FloatRescale op{.arithmetic = dtype_of(arithmetic),
                         .ties = ties,
                         .data_zeros = {from.zero_points.begin(), from.zero_points.end()},
                         .axis = from.axis,
                         .result_zero = to.zero_point()};
  for (const float scale : from.scales) op.multipliers.push_back(double{scale} / to.scale());
  return node.add(op, {data}, graph::Element{dtype});
}

ValueId fixed_point_multiply(Node& node) {
  const ValueId data = node.input(0);
  const int64_t multiplier = node.attributes.integer("multiplier"), shift = node.attributes.integer("shift");
  if (!std::in_range<int32_t>(multiplier) || multiplier == INT32_MIN || shift < -32 || shift > 30)
    throw refusal("the multiplier {} must fit int32, and the shift {} must be from -32 to 30", multiplier, shift);
  const auto scalar = [&](int64_t value) { return along(node, data, 0, DType::int32, std::vector{value}); };
  return node.add(graph::Rescale{}, {data, scalar(multiplier), scalar(31 - shift)}, graph::Element{node.dtype(data)});
}

/// The arguments after the data are the multipliers and the shifts to the left and to the right.
ValueId fixed_point_multiply_per_axis(Node& node) {
  const ValueId data = node.input(0);
  const int axis = normalize_axis(node.attributes.integers("axes", 1)[0], node.rank(data));
  const auto list = [&](size_t k) {
    return aligned_at(node, node.reshape(node.input(k), {element_count(node.shape(node.input(k)))}), axis,
                      node.rank(data));
  };
  node.attributes.ignore("is_rshift_required");
  ValueId shifts = number_step(node, graph::Binary::Kind::add, list(3), 31);
  if (node.attributes.flag("is_lshift_required"))
    shifts = binary_step(node, graph::Binary::Kind::subtract, shifts, list(2));
  return node.add(graph::Rescale{}, {data, list(1), shifts}, graph::Element{node.dtype(data)});
}

ValueId qnn_arithmetic(Node& node, graph::Binary::Kind kind) {
  const ValueId a = node.input(0), b = node.input(1);
  const graph::Quantization of_a = scaling_at(node, a, 2, "lhs_axis"), of_b = scaling_at(node, b, 4, "rhs_axis");
  const graph::Quantization to = scaling_at(node, a, 6), steps{to.scales, {0}};
  if (kind != graph::Binary::Kind::multiply) {
    const ValueId left = rescaled(node, a, of_a, steps, DType::int32);
    const ValueId right = rescaled(node, b, of_b, steps, DType::int32);
    return rescaled(node, integer_binary(node, kind, left, right), steps, to, node.dtype(a));
  }
  if (of_a.scales.size() > 1 || of_b.scales.size() > 1) throw refusal("a scale for each channel is not supported");
  const graph::Quantization of_product{{of_a.scale() * of_b.scale()}, {0}};
  if (std::isinf(of_product.scale())) throw refusal("the product of the scales is not finite");
  const ValueId left = centred(node, a, of_a), right = centred(node, b, of_b);
  return rescaled(node, integer_binary(node, kind, left, right), of_product, to, node.dtype(a));
}

ValueId qnn_concatenate(Node& node) {
  const graph::Quantization to = scaling_at(node, node.input(3), 3);
  std::vector<ValueId> parts = node.tuples[0];
  const std::vector<ValueId>&scales = node.tuples[1], &zeros = node.tuples[2];
  if (scales.size() != parts.size() || zeros.size() != parts.size())
    throw refusal("there are {} parts, but {} scales and {} zero points", parts.size(), scales.size(), zeros.size());
  for (size_t k = 0; k < parts.size(); ++k) {
    const graph::Quantization from = scaling_of(node, parts[k], scales[k], zeros[k], "");
    if (from != to) parts[k] = rescaled(node, parts[k], from, to, node.dtype(parts[k]));
  }
  return concat(node, parts, node.attributes.integer("axis", 0));
}

}  // namespace convmill::importer::relay
