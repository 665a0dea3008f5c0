#include "import/common/functions.h"

#include <cmath>
#include <numbers>

#include "import/common/composites.h"
#include "import/common/logic.h"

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

ValueId affine(Builder& builder, ValueId data, double slope, double start) {
  if (slope != 1) data = scalar_step(builder, graph::Binary::Kind::multiply, data, slope);
  return start == 0 ? data : scalar_step(builder, graph::Binary::Kind::add, data, start);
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

/// With t = tanh(x / 2), e^x - 1 is 2 * t / (1 - t), in which nothing cancels for a small x.
ValueId elu(Builder& builder, ValueId data, double alpha) {
  using enum graph::Binary::Kind;
  return in_float32(builder, data, [&](ValueId x) {
    const ValueId half = scalar_step(builder, multiply, builder.add_step(graph::Clamp{.high = 0}, {x}), 0.5);
    const ValueId t = builder.add(graph::Unary{graph::Unary::Kind::tanh}, {half});
    const ValueId ratio = binary_step(builder, divide, t, scalar_step(builder, subtract, t, 1));
    const ValueId below = scalar_step(builder, multiply, ratio, -2 * alpha);
    return binary_step(builder, add, below, builder.add_step(graph::Clamp{.low = 0}, {x}));
  });
}

ValueId gelu(Builder& builder, ValueId data, bool approximate) {
  using enum graph::Binary::Kind;
  if (approximate) {  // (1 + tanh(z)) / 2 is logistic(2 * z), which keeps its tail.
    const ValueId square = binary_step(builder, multiply, data, data);
    const ValueId factor = scalar_step(builder, add, scalar_step(builder, multiply, square, 0.044715), 1);
    const ValueId argument =
        scalar_step(builder, multiply, binary_step(builder, multiply, factor, data), std::sqrt(8 / std::numbers::pi));
    return binary(builder, multiply, builder.add_step(graph::Unary{graph::Unary::Kind::logistic}, {argument}), data);
  }
  const ValueId curve = builder.add_step(graph::Unary{graph::Unary::Kind::erf},
                                         {scalar_step(builder, divide, data, std::numbers::sqrt2)});
  return binary(builder, multiply, scalar_step(builder, multiply, scalar_step(builder, add, curve, 1), 0.5), data);
}

/// With u the rounded 1 + x, this is log(u) less the rounding error times the slope there, 1 / u.
ValueId log_one_plus(Builder& builder, ValueId data) {
  using enum graph::Binary::Kind;
  const ValueId sum = scalar_step(builder, add, data, 1);
  const ValueId error = binary_step(builder, subtract, scalar_step(builder, subtract, sum, 1), data);
  const ValueId excess = binary_step(builder, divide, error, sum);
  return binary_step(builder, subtract, builder.add(graph::Unary{graph::Unary::Kind::log}, {sum}), excess);
}

ValueId softplus(Builder& builder, ValueId data) {
  return in_float32(builder, data, [&](ValueId x) {
    const ValueId small =
        builder.add_step(graph::Unary{graph::Unary::Kind::exp}, {negated(builder, absolute(builder, x))});
    const ValueId excess = log_one_plus(builder, small);
    return binary_step(builder, graph::Binary::Kind::add, excess, builder.add_step(graph::Clamp{.low = 0}, {x}));
  });
}

/// With p = e^x, tanh(log(1 + p)) is 1 / (1 + 2 / (p * (p + 2))).
ValueId mish(Builder& builder, ValueId data) {
  using enum graph::Binary::Kind;
  return in_float32(builder, data, [&](ValueId x) {
    const ValueId p = builder.add_step(graph::Unary{graph::Unary::Kind::exp}, {x});
    const ValueId product = binary_step(builder, multiply, scalar_step(builder, add, p, 2), p);
    const ValueId excess = binary_step(builder, divide, builder.add_scalar(builder.dtype(x), 2), product);
    return binary(builder, divide, x, scalar_step(builder, add, excess, 1));
  });
}

/// The angle in the first quadrant, mirrored into the right one.
ValueId angle_of(Builder& builder, ValueId y, ValueId x) {
  using enum graph::Binary::Kind;
  return in_float32(builder, y, [&](ValueId rise) {
    const ValueId run = cast(builder, x, builder.dtype(rise));
    const ValueId up = absolute(builder, rise), along = absolute(builder, run);
    // Two zeros give 0, and two infinities 1.
    const ValueId on_diagonal = cast(builder, cast(builder, up, DType::boolean), builder.dtype(rise));
    const ValueId is_diagonal = compare(builder, Relation::equal, up, along);
    const ValueId slope = where(builder, is_diagonal, on_diagonal, binary_step(builder, divide, up, along));
    ValueId angle = builder.add(graph::Unary{graph::Unary::Kind::atan}, {slope});
    const auto mirror_if_negative = [&](ValueId value, double sum) {
      // The reciprocal shows the sign of a zero.
      const ValueId signed_size = binary_step(builder, add, value, reciprocal(builder, value));
      const ValueId is_negative =
          compare(builder, Relation::less, signed_size, builder.add_scalar(builder.dtype(rise), 0));
      angle = where(builder, is_negative, affine(builder, angle, -1, sum), angle);
    };
    mirror_if_negative(run, std::numbers::pi);
    mirror_if_negative(rise, 0);
    return angle;
  });
}

}  // namespace convmill::importer
