#include <algorithm>
#include <cmath>

#include "graph/infer.h"

namespace convmill::graph {
namespace {

bool is_real(const Element& element) { return is_float(element.dtype) && element.dtype != DType::float64; }
bool is_quantized(const Element& element) { return element.quantization && size_of(element.dtype) <= 2; }
bool is_countable(DType dtype) { return !is_float(dtype) && dtype != DType::boolean && size_of(dtype) <= 4; }
/// An integer without a scale, of a type that has arithmetic.
bool is_whole(const Element& element) { return element.is_unscaled_integer() && element.dtype != DType::boolean; }

/// Requires a type on which there is arithmetic.
void check_number(const Candidate& node, std::string_view what, const TensorType& type) {
  node.require(is_real(type) || is_quantized(type),
               "the {} is {}; supported are float32, float16, bfloat16 and quantised int8, uint8 and int16", what,
               to_string(type));
  node.require(!type.per_channel(), "the {} has a scale for each channel, but must have only one", what);
}

/// Requires a number or a narrow integer without a scale, which can be compared and filled in all the same.
void check_ordered(const Candidate& node) {
  const TensorType& data = node.type(0);
  if (data.quantization || data.dtype == DType::boolean || size_of(data.dtype) > 2) check_number(node, "data", data);
}

void check_dtype(const Candidate& node, std::string_view what, const TensorType& type, DType wanted) {
  node.require(type.dtype == wanted, "the {} is {}, but must be {} when the data is {}", what, name_of(type.dtype),
               name_of(wanted), name_of(node.type(0).dtype));
}

/// Requires a number that is stored as the data is, and a zero point of 0 in int16.
void check_like_data(const Candidate& node, std::string_view what, const TensorType& type) {
  check_number(node, what, type);
  check_dtype(node, what, type, node.type(0).dtype);
  node.require(type.dtype != DType::int16 || type.zero_point() == 0, "the int16 {} has zero point {}, but must have 0",
               what, type.zero_point());
}

void check_unchanged(const Candidate& node, const TensorType& result) {
  node.require(result == TensorType{default_element(node, result.shape), result.shape},
               "the result is {}, but must have the element type of the data, {}", to_string(result),
               to_string(node.type(0)));
}

/// Requires that all inputs and the result have one element type.
void check_uniform(const Candidate& node, const Element& result) {
  for (const Value* input : node.inputs)
    node.require(static_cast<const Element&>(input->type) == result,
                 "the inputs and the result differ in type: one is {}", to_string(input->type));
}

void check_multiplier(const Candidate& node, double multiplier, int bits = 29) {
  node.require(multiplier < std::ldexp(1, bits), "the scales give a multiplier of {:.4g}, over the limit of {}",
               multiplier, 1 << bits);
}

/// Requires that a sum of `count` of the data's elements fits 32 bits.
void check_sum(const Candidate& node, int64_t count) {
  const int64_t limit = node.type(0).dtype == DType::int16 ? 65000 : 8000000;
  node.require(!node.type(0).quantization || count <= limit, "it sums {} quantised elements, over the limit of {}",
               count, limit);
}

void check_quantized_conv(const Candidate& node, const Conv2d& conv, const TensorType& result) {
  const TensorType &data = node.type(0), &filter = node.type(1);
  const Quantization weights = filter.quantization.value_or(Quantization{});
  const bool biased = node.inputs.size() == 3;
  const bool wide = data.dtype == DType::int16 && (!biased || node.type(2).dtype == DType::int64);
  const bool has_halves = data.dtype == DType::int16 && filter.dtype == DType::int16 && !wide &&
                          std::ranges::all_of(weights.zero_points, [](int32_t zero) { return zero == 0; });
  node.require(filter.quantization && (size_of(filter.dtype) == 1 || has_halves),
               "the kernel is {}, but must be quantised int8 or uint8 when the data is quantised", to_string(filter));
  node.require(!weights.per_channel() || weights.axis == conv.filter_layout.o,
               "the kernel's scales lie along axis {}, but its output channels along axis {}", weights.axis,
               conv.filter_layout.o);
  const bool gives_sums = result.dtype == DType::int32 && result.quantization && result.zero_point() == 0;
  node.require((is_quantized(result) || gives_sums) && !result.per_channel(),
               "the result is {}, but must be quantised as the data is", to_string(result));
  if (data.dtype == DType::int16 && !has_halves) check_dtype(node, "kernel", filter, DType::int8);
  if (wide) check_like_data(node, "result", result);
  if (biased && !wide) check_dtype(node, "bias", node.type(2), DType::int32);
  const float largest = std::ranges::max(weights.scales);
  const double product = conv.rounds_scale_product ? data.scale() * largest : double{data.scale()} * largest;
  check_multiplier(node, product / result.scale(), wide ? 13 : 29);
}

void check(const Candidate& node, const Conv2d& conv, const TensorType& result) {
  const TensorType& data = node.type(0);
  check_like_data(node, "data", data);
  if (data.quantization) {
    check_quantized_conv(node, conv, result);
    return;
  }
  check_dtype(node, "kernel", node.type(1), data.dtype);
  if (node.inputs.size() == 3) check_dtype(node, "bias", node.type(2), data.dtype);
  node.require(is_real(result), "the result is {}, but the data is {}", to_string(result), name_of(data.dtype));
}

void check(const Candidate& node, const Pool2d& pool, const TensorType& result) {
  check_unchanged(node, result);
  if (is_whole(result) && is_countable(result.dtype)) return;
  check_ordered(node);
  if (pool.kind == Pool2d::Kind::max) return;
  check_number(node, "data", node.type(0));
  check_sum(node, pool.height * pool.width);
}

void check(const Candidate& node, const Binary& binary, const TensorType& result) {
  const TensorType &a = node.type(0), &b = node.type(1);
  if (is_whole(result)) {
    check_dtype(node, "second input", b, a.dtype);
    check_dtype(node, "result", result, a.dtype);
    node.require(binary.kind != Binary::Kind::power && binary.kind != Binary::Kind::prelu &&
                     binary.kind != Binary::Kind::squared_difference,
                 "integers without a scale are not supported");
    return;
  }
  node.require(binary.kind != Binary::Kind::shift_right, "the data is {}, but must be an integer", to_string(a));
  check_like_data(node, "first input", a);
  check_like_data(node, "second input", b);
  check_like_data(node, "result", result);
  node.require(binary.kind != Binary::Kind::squared_difference || a.quantization,
               "the data is {}, but must be quantised", to_string(a));
  if (!a.quantization) return;
  switch (binary.kind) {
    case Binary::Kind::add:
    case Binary::Kind::subtract:
      check_multiplier(node, double{std::max(a.scale(), b.scale())} / result.scale(),
                       a.dtype == DType::int16 ? 14 : 19);
      break;
    case Binary::Kind::prelu: check_multiplier(node, a.scale() / result.scale()); [[fallthrough]];
    case Binary::Kind::multiply: check_multiplier(node, a.scale() * b.scale() / result.scale()); break;
    case Binary::Kind::divide: check_multiplier(node, a.scale() / (b.scale() * result.scale())); break;
    case Binary::Kind::squared_difference:
      check_multiplier(node, std::pow(2 * std::max(a.scale(), b.scale()), 2) / result.scale(),
                       a.dtype == DType::int16 ? 0 : 14);
      break;
    case Binary::Kind::minimum:
    case Binary::Kind::maximum: check_uniform(node, result); break;
    default: node.require(false, "quantised inputs are not supported");
  }
}

/// Requires a type that generated code can hold.
void check_storable(const Candidate& node, const TensorType& type) {
  if (type.quantization || is_float(type.dtype)) check_number(node, "data", type);
}

void check(const Candidate& node, const Compare& /*compare*/, const TensorType& result) {
  const TensorType &a = node.type(0), &b = node.type(1);
  check_storable(node, a);
  check_dtype(node, "second input", b, a.dtype);
  check_dtype(node, "result", result, DType::boolean);
  if (!a.quantization && !b.quantization) return;
  check_number(node, "first input", a);
  check_number(node, "second input", b);
  check_multiplier(node, std::max(a.scale(), b.scale()), 6);
}

void check(const Candidate& node, const Select& /*select*/, const TensorType& result) {
  node.require(node.type(0).dtype == DType::boolean, "the condition is {}, but must be bool", to_string(node.type(0)));
  check_storable(node, result);
  check_uniform({node.name, node.op, node.inputs.subspan(1)}, result);
}

void check(const Candidate& node, const Take& /*take*/, const TensorType& result) {
  node.require(node.type(1).is_unscaled_integer() && node.type(1).dtype != DType::boolean,
               "the indices are {}, but must be integers", to_string(node.type(1)));
  check_storable(node, node.type(0));
  check_unchanged(node, result);
}

void check(const Candidate& node, const Check& /*check*/, const TensorType& result) {
  node.require(node.type(0).is_unscaled_integer() && node.type(0).dtype != DType::boolean,
               "the data is {}, but must be integers", to_string(node.type(0)));
  check_dtype(node, "result", result, DType::int32);
}

void check(const Candidate& node, const Unary& /*unary*/, const TensorType& result) {
  node.require(is_real(node.type(0)), "the data is {}, but must be floating-point", to_string(node.type(0)));
  check_unchanged(node, result);
}

void check(const Candidate& node, const Lookup& lookup, const TensorType& result) {
  check_number(node, "data", node.type(0));
  check_number(node, "result", result);
  node.require(size_of(node.type(0).dtype) == 1 && result.quantization, "it takes 8-bit data to a quantised result");
  const auto fits = [&](int64_t entry) { return wrap_to(result.dtype, entry) == entry; };
  node.require(lookup.table.size() == 256 && std::ranges::all_of(lookup.table, fits),
               "the table must have 256 values of {}", name_of(result.dtype));
}

void check(const Candidate& node, const Curve& curve, const TensorType& result) {
  check_dtype(node, "result", result, DType::int16);
  node.require(node.type(0).dtype == DType::int16, "the data is {}, but must be int16", to_string(node.type(0)));
  const auto within = [](int64_t value, int64_t most) { return 0 <= value && value <= most; };
  node.require(within(curve.multiplier, INT16_MAX) && within(curve.offset, 1 << 30) && within(curve.shift, 31) &&
                   within(curve.bits, 15) && within(curve.result_shift, 15) && !curve.above.empty() &&
                   (curve.below.empty() || curve.below.size() == curve.above.size()),
               "the curve's numbers are out of range");
  const auto fits = [&](const Curve::Piece& piece) {
    const int64_t first = piece.start, last = first + int64_t{piece.slope} * ((1 << curve.bits) - 1);
    return within((first >> curve.result_shift) + 32768, 65535) && within((last >> curve.result_shift) + 32768, 65535);
  };
  node.require(std::ranges::all_of(curve.above, fits) && std::ranges::all_of(curve.below, fits),
               "the curve leaves the range of int16");
}

void check_countable(const Candidate& node, const TensorType& result) {
  node.require(is_countable(node.type(0).dtype) && is_countable(result.dtype),
               "it takes {} to {}, but both must be integers of up to 32 bits", name_of(node.type(0).dtype),
               name_of(result.dtype));
}

void check(const Candidate& node, const FloatRescale& rescale, const TensorType& result) {
  check_countable(node, result);
  node.require(rescale.arithmetic == DType::float32 || rescale.arithmetic == DType::float64,
               "the arithmetic is {}, but must be float32 or float64", name_of(rescale.arithmetic));
  for (const double multiplier : rescale.multipliers) check_multiplier(node, multiplier, 30);
}

void check(const Candidate& node, const Rescale& /*rescale*/, const TensorType& result) {
  check_countable(node, result);
  if (node.type(1).dtype != DType::int16) check_dtype(node, "multiplier", node.type(1), DType::int32);
  check_dtype(node, "shift", node.type(2), DType::int32);
}

void check(const Candidate& node, const Cast& /*cast*/, const TensorType& result) {
  const DType from = node.type(0).dtype;
  const bool is_known = !is_float(from) || (is_real(node.type(0)) && !is_float(result.dtype));
  node.require(is_known && result.dtype != DType::boolean, "a cast from {} to {} is not supported", name_of(from),
               name_of(result.dtype));
  node.require(!result.per_channel() || node.inputs[0]->constant, "only a constant can have a scale for each channel");
}

void check(const Candidate& node, const Convert& /*convert*/, const TensorType& result) {
  const TensorType& data = node.type(0);
  // Weights, which never reach generated code unconverted, may have wider types and a scale for each channel.
  const bool weights = node.inputs[0]->constant || data.per_channel();
  if (weights && is_real(result) && (data.quantization || is_float(data.dtype))) return;
  check_number(node, "data", data);
  if (weights && is_real(data) && is_quantized(result)) return;
  check_number(node, "result", result);
  if (data.quantization && result.quantization) check_multiplier(node, double{data.scale()} / result.scale());
}

void check(const Candidate& node, const Softmax& softmax, const TensorType& result) {
  const TensorType& data = node.type(0);
  check_number(node, "data", data);
  const bool widens = size_of(data.dtype) == 1 && result.dtype == DType::int16;
  if (!widens) check_like_data(node, "result", result);
  if (!data.quantization) return;
  if (data.dtype == DType::int16) {
    node.require(std::abs(result.scale() * 32768 - 1) <= 0.001, "the result has scale {}, but must have 1/32768",
                 result.scale());
    check_sum(node, data.shape[softmax.axis]);
    check_multiplier(node, softmax.beta * data.scale() / (10.0 / 65535), 14);
    return;
  }
  const float steps = widens ? 65536 : 256;
  node.require(std::abs(result.scale() * steps - 1) <= 0.001 && result.zero_point() == lowest(result.dtype),
               "the result has scale {} and zero point {}, but must have 1/{} and {}", result.scale(),
               result.zero_point(), steps, lowest(result.dtype));
  const double step = double{softmax.beta} * data.scale();
  node.require(step > std::ldexp(1, -26), "beta times the data's scale is {:.4g}, but must be over 2^-26", step);
}

void check(const Candidate& node, const Normalize& /*normalize*/, const TensorType& result) {
  const TensorType& data = node.type(0);
  node.require(data.quantization && size_of(data.dtype) == 1, "the data is {}, but must be quantised to 8 bits",
               to_string(data));
  check_number(node, "data", data);
  check_like_data(node, "result", result);
  const int64_t middle = lowest(data.dtype) + 128;
  node.require(result.scale() * 128 == 1 && result.zero_point() == middle,
               "the result has scale {} and zero point {}, but must have 1/128 and {}", result.scale(),
               result.zero_point(), middle);
  constexpr int64_t limit = 33000;
  node.require(data.shape.back() <= limit, "it sums {} squares, over the limit of {}", data.shape.back(), limit);
}

void check(const Candidate& node, const Mean& /*mean*/, const TensorType& result) {
  const TensorType& data = node.type(0);
  if (is_whole(data)) {
    check_unchanged(node, result);
    return;
  }
  check_like_data(node, "data", data);
  check_like_data(node, "result", result);
  check_sum(node, element_count(data.shape) / element_count(result.shape));
  check_multiplier(node, double{data.scale()} / result.scale());
}

void check(const Candidate& node, const Reduction& reduction, const TensorType& result) {
  if (reduction.kind == Reduction::Kind::sum) {
    check(node, Mean{}, result);
    return;
  }
  if (!is_whole(node.type(0))) check_ordered(node);
  if (reduction.kind == Reduction::Kind::max)
    check_unchanged(node, result);
  else
    node.require((result.dtype == DType::int32 || result.dtype == DType::int64) && !result.quantization,
                 "the result is {}, but must be int32 or int64", to_string(result));
}

void check(const Candidate& node, const Pad& pad, const TensorType& result) {
  const TensorType& data = node.type(0);
  if (data.per_channel() && is_quantized(data))
    node.require(pad.before[data.quantization->axis] + pad.after[data.quantization->axis] == 0,
                 "the axis along which the scales lie cannot be padded");
  else
    check_ordered(node);
  check_unchanged(node, result);
}

void check(const Candidate& node, const Concat& /*concat*/, const TensorType& result) {
  node.require(!result.per_channel(), "the parts cannot have a scale for each channel");
  check_uniform(node, result);
}

void check(const Candidate& node, const Sigmoid& sigmoid, const TensorType& result) {
  node.require(node.type(0).dtype == DType::int16, "the data is {}, but must be int16", to_string(node.type(0)));
  check_dtype(node, "result", result, DType::int16);
  node.require(0 <= sigmoid.integer_bits && sigmoid.integer_bits <= 6,
               "the data has {} integer bits, but must have from 0 to 6", sigmoid.integer_bits);
}

void check(const Candidate& node, const TopK& /*top*/, const TensorType& result) {
  check_storable(node, node.type(0));
  check_dtype(node, "result", result, DType::int32);
}

void check(const Candidate& node, const Suppress& /*suppress*/, const TensorType& result) {
  node.require(is_real(node.type(0)) && is_real(node.type(1)), "the boxes and the scores must be floating-point");
  check_dtype(node, "result", result, DType::int32);
}

void check(const Candidate& node, const Scatter& scatter, const TensorType& result) {
  check(node, Take{}, result);
  check_uniform({node.name, node.op, node.inputs.subspan(2)}, result);
  node.require(!scatter.kind || is_real(result) || is_whole(result), "updates of {} can only replace values",
               to_string(result));
}

void check(const Candidate& /*node*/, const LoopResult& /*op*/, const TensorType& /*result*/) {}

/// The operators that leave no choice of element.
template <class Movement>
void check(const Candidate& node, const Movement& /*op*/, const TensorType& result) {
  const bool is_sum = node.type(0).dtype == DType::int32 && node.type(0).quantization;
  if (std::is_same_v<Movement, Clamp> && !is_sum) check_ordered(node);
  if (std::is_same_v<Movement, Bilinear>) check_number(node, "data", node.type(0));
  if (std::is_same_v<Movement, Unfold>) check_storable(node, node.type(0));
  check_unchanged(node, result);
}

/// The scales of these channels, along `axis`.
Quantization of_channels(const Quantization& quantization, const std::vector<int64_t>& channels, int axis) {
  Quantization result{.axis = axis};
  for (const int64_t channel : channels) {
    if (quantization.scales.size() > 1 || result.scales.empty()) result.scales.push_back(quantization.scale(channel));
    if (quantization.zero_points.size() > 1 || result.zero_points.empty())
      result.zero_points.push_back(quantization.zero_point(channel));
  }
  if (!result.per_channel()) result.axis = 0;
  return result;
}

/// The data's scales after a Reshape, which may merge their axis with others but not split it.
Quantization reshaped_scales(const Candidate& node, const Shape& shape) {
  const TensorType& data = node.type(0);
  const int from = data.quantization->axis;
  const int64_t run = strides_of(data.shape)[from], count = data.shape[from];
  const std::vector<int64_t> strides = strides_of(shape);
  int axis = 0;
  while (axis < std::ssize(shape) && (run % strides[axis] != 0 || strides[axis] * shape[axis] % (run * count) != 0))
    ++axis;
  node.require(axis < std::ssize(shape), "the shape {} does not keep axis {} of {}, along which the scales lie",
               convmill::to_string(shape), from, convmill::to_string(data.shape));
  std::vector<int64_t> channels(shape[axis]);
  for (int64_t at = 0; at < shape[axis]; ++at) channels[at] = at * strides[axis] / run % count;
  return of_channels(*data.quantization, channels, axis);
}

}  // namespace

Element default_element(const Candidate& node, const Shape& shape) {
  if (is_any<Compare>(node.op)) return {DType::boolean};
  if (is_any<Check, TopK, Suppress>(node.op)) return {DType::int32};
  if (is_any<Loop>(node.op)) return {DType::uint8};
  Element element = node.type(is_any<Select>(node.op) ? 1 : 0);
  if (!element.quantization || !element.per_channel()) return element;
  int& axis = element.quantization->axis;
  if (const auto* transpose = std::get_if<Transpose>(&node.op))
    axis = static_cast<int>(std::ranges::find(transpose->axes, axis) - transpose->axes.begin());
  if (const auto* gather = std::get_if<Gather>(&node.op))
    element.quantization = of_channels(*element.quantization, gather->positions[axis], axis);
  if (std::holds_alternative<Reshape>(node.op)) element.quantization = reshaped_scales(node, shape);
  return element;
}

void check_elements(const Candidate& node, const TensorType& result) {
  std::visit([&](const auto& op) { check(node, op, result); }, node.op);
}

}  // namespace convmill::graph
