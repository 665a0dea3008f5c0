#include "import/onnx/quantized.h"

#include "import/common/composites.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "import/onnx/tensors.h"
#include "import/onnx/windows.h"

namespace convmill::importer::onnx {
namespace {

/// The element that two inputs describe. Without a scale it is 1; without a zero point that is 0 of type `dtype`.
graph::Element element_from(Node& node, std::optional<size_t> scale, size_t zero_point, DType dtype, int64_t axis = 0,
                            int rank = 1) {
  if (node.attributes.integer("block_size", 0) != 0) throw refusal("blockwise quantisation is not supported");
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
  return plain(node, node.add_step(graph::Convert{}, {value}, element));
}

const graph::Element whole_sums{DType::int32, graph::Quantization{{1}, {0}}};

}  // namespace

ValueId quantize_linear(Node& node) {
  const int64_t code = node.attributes.integer("output_dtype", 0);
  const ValueId data = node.input(0);
  const DType dtype = code == 0 ? DType::uint8 : dtype_of(code);
  return plain(node, node.add(graph::Convert{}, {data},
                              element_from(node, 1, 2, dtype, node.attributes.integer("axis", 1), node.rank(data))));
}

ValueId dequantize_linear(Node& node) {
  return node.add(graph::Convert{}, {operand(node, 0, node.attributes.integer("axis", 1))},
                  graph::Element{node.dtype(node.input(1))});
}

ValueId qlinear_conv(Node& node) {
  const graph::Element result = element_from(node, 6, 7, node.dtype(node.input(0)));
  node.inputs = {operand(node, 0), operand(node, 3), node.optional_input(8)};
  return plain(node, conv_to(node, result));
}

ValueId conv_integer(Node& node) {
  node.inputs = {with_scale(node, 0, std::nullopt, 2), with_scale(node, 1, std::nullopt, 3)};
  return plain(node, conv_to(node, whole_sums));
}

ValueId qlinear_mat_mul(Node& node) {
  const ValueId data = operand(node, 0);
  return plain(node,
               dense(node, data, {operand(node, 3, -1), graph::hwio}, {}, element_from(node, 6, 7, node.dtype(data))));
}

ValueId mat_mul_integer(Node& node) {
  const ValueId data = with_scale(node, 0, std::nullopt, 2);
  return plain(node, dense(node, data, {with_scale(node, 1, std::nullopt, 3, -1), graph::hwio}, {}, whole_sums));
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
