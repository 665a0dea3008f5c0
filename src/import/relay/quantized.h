#pragma once

#include <optional>

#include "import/relay/operators.h"

/// Relay's integer tensors have no scale of their own: the `qnn` operators take scales and zero points as arguments.
namespace convmill::importer::relay {

/// Argument `index` of a convolution or dense layer, as `value` has it after any change of layout. Integers get a scale
/// of 1 and the zero point of argument `index + 2`, if there is one; a vector of those lies along `axis`.
ValueId factor(Node& node, size_t index, ValueId value, std::optional<int> axis = {});
/// The element in which such a layer gives its sums, and those sums in the type that `out_dtype` asks for.
std::optional<graph::Element> sum_element(Node& node);
ValueId in_out_dtype(Node& node, ValueId sums);
/// Throws ModelError unless the call has the arguments of a `qnn` convolution or dense layer.
void check_qnn_layer(const Node& node);

ValueId quantize(Node& node);
ValueId dequantize(Node& node);
ValueId requantize(Node& node);
ValueId fixed_point_multiply(Node& node);
ValueId fixed_point_multiply_per_axis(Node& node);
/// Adds, subtracts or multiplies.
ValueId qnn_arithmetic(Node& node, graph::Binary::Kind kind);
ValueId qnn_concatenate(Node& node);

/// For a layer on int16 data, a bias of zeros: that is what gives it 32-bit sums in the graph.
std::optional<ValueId> bias_for(Node& node, int64_t outputs);

}  // namespace convmill::importer::relay
