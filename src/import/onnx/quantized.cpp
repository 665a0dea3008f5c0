#include "import/onnx/quantized.h"

#include <algorithm>
#include <utility>

#include "import/common/composites.h"
#include "import/common/functions.h"
#include "import/common/logic.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "import/common/windows.h"
#include "import/onnx/recurrent.h"
#include "import/onnx/tensors.h"
#include "import/onnx/windows.h"

namespace convmill::importer::onnx {
namespace {

/// The element that two inputs describe. Without a scale it is 1; without a zero point that is 0 of type `dtype`.
graph::Element element_from(Node& node, std::optional<size_t> scale, size_t zero_point, DType dtype, int64_t axis = 0,
                            int rank = 1) {
  if (node.attributes.integer("block_size", 0) != 0) throw refusal("quantising in blocks is not supported");
  const Array scales = scale ? node.constant_input(*scale, "the scale") : Array::of(DType::float32, {}, {1});
  const Array zeros =
      node.optional_input(zero_point) ? node.constant_input(zero_point, "the zero point") : Array{dtype, {}};
  if (is_float(zeros.dtype()) || size_of(zeros.dtype()) > 4)
    throw refusal("the zero point cannot be {}", name_of(zeros.dtype()));
  node.budget().spend(4 * (scales.size() + zeros.size()));
  graph::Quantization quantization;
  for (int64_t k = 0; k < scales.size(); ++k) quantization.scales.push_back(static_cast<float>(scales.real(k)));
  for (int64_t k = 0; k < zeros.size(); ++k) quantization.zero_points.push_back(static_cast<int32_t>(zeros.integer(k)));
  if (quantization.per_channel()) quantization.axis = normalize_axis(axis, rank);
  return {zeros.dtype(), std::move(quantization)};
}

/// An integer input with the scale and the zero point that two others give it.
ValueId with_scale(Node& node, size_t data, std::optional<size_t> scale, size_t zero_point, int64_t axis = 0) {
  const ValueId value = node.input(data);
  return node.reinterpret(value, element_from(node, scale, zero_point, node.dtype(value), axis, node.rank(value)));
}

/// The same where those two follow it.
ValueId operand(Node& node, size_t data, int64_t axis = 0) { return with_scale(node, data, data + 1, data + 2, axis); }

/// ONNX's integer tensors have no scale of their own.
ValueId plain(Node& node, ValueId value) { return node.reinterpret(value, {node.dtype(value)}); }

ValueId dequantized(Node& node, ValueId value) {
  return node.add_step(graph::Convert{}, {value}, graph::Element{DType::float32});
}

ValueId quantized(Node& node, ValueId value, const graph::Element& element) {
  return plain(node, node.add_step(graph::Convert{.ties_to_even = true}, {value}, element));
}

const graph::Element whole_sums{DType::int32, graph::Quantization{{1}, {0}}};

/// The data's zero point, if that is not known until run time.
std::optional<ValueId> late_zero_point(Node& node) {
  const std::optional<ValueId> zero = node.optional_input(2);
  if (!zero || node.is_constant(*zero)) return std::nullopt;
  if (element_count(node.shape(*zero)) != 1) throw refusal("a zero point that comes at run time must be one number");
  return node.reshape(*zero, {});
}

/// What the linear `layer` gives for data less `zero`: its sums of the data as stored, less `zero` times those of one
/// `window` full of ones.
template <class Layer>
ValueId sums_about(Node& node, ValueId data, ValueId zero, const Shape& window, const Layer& layer) {
  Array ones = node.budget().allocate(node.dtype(data), window);
  std::ranges::fill(ones.elements<char>(), 1);
  const auto sums_of = [&](ValueId stored) {
    return layer(node.reinterpret(stored, {node.dtype(data), whole_sums.quantization}));
  };
  const ValueId sums = sums_of(data), of_ones = plain(node, sums_of(node.add_constant(ones)));
  const ValueId excess = integer_binary(node, graph::Binary::Kind::multiply, of_ones, cast(node, zero, DType::int32));
  return integer_binary(node, graph::Binary::Kind::subtract, plain(node, sums), excess);
}

/// The image with its padding written out as `zero`, which the slides then lose. Bytes wrap, so nothing is lost.
ValueId padded_with(Node& node, ValueId image, ValueId zero, Slides& slides) {
  if (std::ranges::none_of(slides, &graph::Slide::pads)) return image;
  std::vector<int64_t> pairs(4);
  for (graph::Slide& slide : slides)
    pairs.insert(pairs.end(), {std::exchange(slide.pad_before, 0), std::exchange(slide.pad_after, 0)});
  const ValueId lowered = integer_binary(node, graph::Binary::Kind::subtract, image, zero);
  return integer_binary(node, graph::Binary::Kind::add, pad(node, lowered, pairs, 0), zero);
}

/// The QuantizedType of an input, or else 0.
int64_t quantized_type(const Node& node, size_t index) {
  const auto found = node.notes.quantized_types.find(node.optional_input(index).value_or(-1));
  return found == node.notes.quantized_types.end() ? 0 : found->second;
}

/// Gives data of this type the zero point that stands for 0, if the node has none.
void supply_zero_point(Node& node, int64_t type) {
  node.inputs.resize(3);
  if (type == QuantizedType::uint16 && !node.optional_input(2))
    node.inputs[2] = node.add_number(DType::int16, INT16_MIN);
}

/// Weights with a scale for each block along an axis have no integer kernel, so they become floats.
ValueId dequantized_blocks(Node& node, int64_t block) {
  const ValueId data = node.input(0);
  const int axis = normalize_axis(node.attributes.integer("axis", 1), node.rank(data));
  const auto repeated = [&](ValueId values) {
    const Positions blocks = positions_of(node, node.shape(data)[axis], [&](int64_t k) { return k / block; });
    return cast(node, node.rank(values) == 0 ? values : take(node, values, {{axis, blocks}}), DType::float32);
  };
  ValueId steps = cast(node, data, DType::float32);
  if (node.optional_input(2)) steps = binary_step(node, graph::Binary::Kind::subtract, steps, repeated(node.input(2)));
  return binary(node, graph::Binary::Kind::multiply, steps, repeated(node.input(1)));
}

}  // namespace

ValueId quantize_linear(Node& node) {
  node.attributes.ignore("saturate");  // It applies to float8 alone.
  if (const int64_t precision = node.attributes.integer("precision", 0);
      precision != 0 && dtype_of(precision) != DType::float32)
    throw refusal("precision is {}, but only float32 is supported", name_of(dtype_of(precision)));
  const int64_t code = node.attributes.integer("output_dtype", 0), type = code == 0 ? quantized_type(node, 2) : code;
  supply_zero_point(node, type);
  const ValueId data = node.input(0);
  const graph::Element element = element_from(node, 1, 2, type == 0 ? DType::uint8 : holder_of(type),
                                              node.attributes.integer("axis", 1), node.rank(data));
  ValueId result = plain(node, node.add(graph::Convert{.ties_to_even = true}, {data}, element));
  if (type == QuantizedType::int4 || type == QuantizedType::uint4) {
    result = node.add_step(type == QuantizedType::int4 ? graph::Clamp{-8, 7} : graph::Clamp{0, 15}, {result});
    if (node.is_constant(data)) result = node.add_constant(node.constant(result, "the data"));
  }
  if (QuantizedType::includes(type)) node.notes.quantized_types[result] = type;
  return result;
}

/// The scale spreads 255 steps over the data's range and zero. It is 1 if the data is all zeros.
ValueId dynamic_quantize_linear(Node& node) {
  using enum graph::Binary::Kind;
  const ValueId data = node.input(0);
  const auto reach = [&](ValueId values) {
    const ValueId largest = reduce(node, graph::Reduction::Kind::max, values, other_axes({}, node.rank(data)), false);
    return node.add_step(graph::Clamp{.low = 0}, {largest});
  };
  const ValueId below = reach(negated(node, data)), range = binary_step(node, add, reach(data), below);
  const ValueId varies = cast(node, range, DType::boolean);
  const ValueId step = scalar_step(node, divide, range, UINT8_MAX);
  const ValueId scale = where(node, varies, step, node.add_scalar(node.dtype(data), 1));
  const auto steps = [&](ValueId values) {
    return node.add_step(graph::Unary{graph::Unary::Kind::round}, {binary_step(node, divide, values, scale)});
  };
  const ValueId zero = steps(below);
  node.further_results = {scale, cast(node, zero, DType::uint8)};
  return cast(node, binary_step(node, add, steps(data), zero), DType::uint8);
}

ValueId dequantize_linear(Node& node) {
  const int64_t code = node.attributes.integer("output_dtype", 0);
  const DType dtype = code == 0 ? node.dtype(node.input(1)) : dtype_of(code);
  supply_zero_point(node, quantized_type(node, 0));
  if (const int64_t block = node.attributes.integer("block_size", 0); block > 0)
    return cast(node, dequantized_blocks(node, block), dtype);
  return node.add(graph::Convert{}, {operand(node, 0, node.attributes.integer("axis", 1))}, graph::Element{dtype});
}

ValueId qlinear_conv(Node& node) {
  const graph::Element result = element_from(node, 6, 7, node.dtype(node.input(0)));
  node.inputs = {operand(node, 0), operand(node, 3), node.optional_input(8)};
  return plain(node, conv_to(node, result));
}

ValueId conv_integer(Node& node) {
  const std::optional<ValueId> zero = late_zero_point(node);
  node.inputs = {zero ? node.input(0) : with_scale(node, 0, std::nullopt, 2), with_scale(node, 1, std::nullopt, 3)};
  if (!zero) return plain(node, conv_to(node, whole_sums));
  const Shape taps = taps_of(node);
  Slides slides = slides_of(node, taps);
  Shape window{1, node.shape(node.input(0))[1]};
  for (size_t k = 0; k < taps.size(); ++k) {
    check_slide(slides[k], taps[k]);
    window.push_back(slides[k].span(taps[k]));
  }
  const ValueId padded = padded_with(node, node.input(0), *zero, slides);
  return sums_about(node, padded, *zero, window,
                    [&](ValueId data) { return convolve(node, data, slides, whole_sums); });
}

/// Its weights have a column for each unit, and a scale for each direction or each column. It computes in float.
ValueId dynamic_quantize_lstm(Node& node) {
  using enum graph::Binary::Kind;
  constexpr size_t lstm_inputs = 8;
  for (const size_t k : {1, 2}) {
    const auto by_row = [&](size_t input) {
      return aligned_at(node, cast(node, node.input(input), DType::float32), 0, 3);
    };
    const size_t scale = lstm_inputs + 2 * (k - 1);
    const ValueId stored = move_axis(node, by_row(k), 1, 2);
    const ValueId steps = binary_step(node, subtract, stored, by_row(scale + 1));
    node.inputs[k] = binary_step(node, multiply, steps, by_row(scale));
  }
  node.inputs.resize(lstm_inputs);
  return lstm_of(node);
}

ValueId qlinear_mat_mul(Node& node) {
  const ValueId data = operand(node, 0);
  return plain(node, matrix_product(node, data, operand(node, 3, -1), element_from(node, 6, 7, node.dtype(data))));
}

ValueId mat_mul_integer(Node& node) {
  const ValueId weights = with_scale(node, 1, std::nullopt, 3, -1);
  const auto layer = [&](ValueId data) { return matrix_product(node, data, weights, whole_sums); };
  const std::optional<ValueId> zero = late_zero_point(node);
  if (!zero) return plain(node, layer(with_scale(node, 0, std::nullopt, 2)));
  Shape row = node.shape(node.input(0));
  if (row.size() > 1) row[row.size() - 2] = 1;
  return sums_about(node, node.input(0), *zero, row, layer);
}

ValueId qgemm(Node& node) {
  if (node.attributes.real("alpha", 1) != 1 || node.attributes.flag("transA") || !node.optional_input(7))
    throw refusal("alpha, transA and a float result are not supported");
  const bool by_rows = node.attributes.flag("transB");
  const ValueId data = operand(node, 0);
  const Weights weights{operand(node, 3, by_rows ? 0 : 1), by_rows ? graph::ohwi : graph::hwio};
  std::optional<ValueId> bias = node.optional_input(6);
  if (bias) bias = node.reshape(*bias, {element_count(node.shape(*bias))});
  return plain(node, dense(node, data, weights, bias, element_from(node, 7, 8, node.dtype(data))));
}

ValueId qlinear_concat(Node& node) {
  std::vector<ValueId> parts{dequantized(node, operand(node, 2))};
  for (size_t k = 5; k < node.inputs.size(); k += 3) parts.push_back(dequantized(node, operand(node, k)));
  const ValueId joined = concat(node, parts, node.attributes.integer("axis"));
  return quantized(node, joined, element_from(node, 0, 1, node.dtype(node.input(2))));
}

ValueId in_quantized(Node& node, Translator in_floats, size_t operands) {
  const graph::Element result = element_from(node, 3 * operands, 3 * operands + 1, node.dtype(node.input(0)));
  std::vector<std::optional<ValueId>> floats;
  for (size_t k = 0; k < operands; ++k) floats.emplace_back(dequantized(node, operand(node, 3 * k)));
  node.inputs = std::move(floats);
  return quantized(node, in_floats(node), result);
}

}  // namespace convmill::importer::onnx
