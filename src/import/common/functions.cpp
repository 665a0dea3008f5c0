#include "import/common/functions.h"

#include <cmath>
#include <numbers>

#include "import/common/composites.h"

namespace convmill::importer {

ValueId negated(Builder& builder, ValueId data) {
  if (is_float(builder.dtype(data))) return scalar_step(builder, graph::Binary::Kind::multiply, data, -1);
  return integer_binary(builder, graph::Binary::Kind::subtract, builder.add_constant(Array{builder.dtype(data), {}}),
                        data);
}

ValueId absolute(Builder& builder, ValueId data) {
  if (builder.dtype(data) == DType::uint8) return data;
  if (!is_float(builder.dtype(data)))
    return binary(builder, graph::Binary::Kind::maximum, data, negated(builder, data));
  return binary(builder, graph::Binary::Kind::prelu, data, builder.add_scalar(builder.dtype(data), -1));
}

ValueId ceiling(Builder& builder, ValueId data) {
  return negated(builder, builder.add(graph::Unary{graph::Unary::Kind::floor}, {negated(builder, data)}));
}

ValueId reciprocal(Builder& builder, ValueId data) {
  return binary(builder, graph::Binary::Kind::divide, builder.add_scalar(builder.dtype(data), 1), data);
}

ValueId inverse_root(Builder& builder, ValueId data) {
  return reciprocal(builder, builder.add_step(graph::Unary{graph::Unary::Kind::sqrt}, {data}));
}

ValueId raised(Builder& builder, ValueId data, double exponent) {
  using enum graph::Binary::Kind;
  if (exponent == 2) return binary(builder, multiply, data, data);
  if (exponent == 3) return binary(builder, multiply, binary_step(builder, multiply, data, data), data);
  if (exponent == 0.5) return builder.add(graph::Unary{graph::Unary::Kind::sqrt}, {data});
  if (exponent != 0.75) return binary(builder, power, data, builder.add_scalar(builder.dtype(data), exponent));
  const ValueId root = raised(builder, data, 0.5);
  return binary(builder, multiply, root, raised(builder, root, 0.5));
}

ValueId elu(Builder& builder, ValueId data, double alpha) {
  using enum graph::Binary::Kind;
  const ValueId curve =
      builder.add(graph::Unary{graph::Unary::Kind::exp}, {builder.add_step(graph::Clamp{.high = 0}, {data})});
  const ValueId below = scalar_step(builder, multiply, scalar_step(builder, subtract, curve, 1), alpha);
  return binary_step(builder, add, below, builder.add_step(graph::Clamp{.low = 0}, {data}));
}

ValueId gelu(Builder& builder, ValueId data, bool approximate) {
  using enum graph::Binary::Kind;
  ValueId curve = 0;
  if (approximate) {
    const ValueId square = binary_step(builder, multiply, data, data);
    const ValueId factor = scalar_step(builder, add, scalar_step(builder, multiply, square, 0.044715), 1);
    const ValueId argument =
        scalar_step(builder, multiply, binary_step(builder, multiply, factor, data), std::sqrt(2 / std::numbers::pi));
    curve = builder.add_step(graph::Unary{graph::Unary::Kind::tanh}, {argument});
  } else {
    curve = builder.add_step(graph::Unary{graph::Unary::Kind::erf},
                             {scalar_step(builder, divide, data, std::numbers::sqrt2)});
  }
  return binary(builder, multiply, scalar_step(builder, multiply, scalar_step(builder, add, curve, 1), 0.5), data);
}

ValueId softplus(Builder& builder, ValueId data) {
  using enum graph::Binary::Kind;
  const ValueId small =
      builder.add_step(graph::Unary{graph::Unary::Kind::exp}, {negated(builder, absolute(builder, data))});
  const ValueId excess = builder.add(graph::Unary{graph::Unary::Kind::log}, {scalar_step(builder, add, small, 1)});
  return binary_step(builder, add, excess, builder.add_step(graph::Clamp{.low = 0}, {data}));
}

}  // namespace convmill::importer
