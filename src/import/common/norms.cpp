#include "import/common/norms.h"

#include "graph/strided.h"
#include "import/common/composites.h"
#include "import/common/functions.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill::importer {
namespace {

ValueId deviation(Builder& builder, ValueId variance, double epsilon) {
  return builder.add_step(graph::Unary{graph::Unary::Kind::sqrt},
                          {scalar_step(builder, graph::Binary::Kind::add, variance, epsilon)});
}

}  // namespace

ValueId batch_norm(Builder& builder, ValueId data, int axis, const BatchNorm& norm) {
  const graph::TensorType type = builder.type(data);
  if (!is_float(type.dtype)) throw refusal("the data is {}, but must be floating-point", name_of(type.dtype));
  const int64_t channels = type.shape[axis];
  const auto per_channel = [&](ValueId value, std::string_view role) {
    if (builder.shape(value) != Shape{channels})
      throw refusal("{} has the shape {}, but the data has {} channels", role, to_string(builder.shape(value)),
                    channels);
    return cast(builder, value, DType::float32);
  };
  const auto gamma = norm.gamma ? per_channel(*norm.gamma, "the scale") : builder.add_scalar(DType::float32, 1);
  const auto beta = norm.beta ? per_channel(*norm.beta, "the bias") : builder.add_scalar(DType::float32, 0);
  const ValueId mean = per_channel(norm.mean, "the mean"), variance = per_channel(norm.variance, "the variance");

  using enum graph::Binary::Kind;
  const ValueId scale = binary_step(builder, divide, gamma, deviation(builder, variance, norm.epsilon));
  const ValueId shift = binary_step(builder, subtract, beta, binary_step(builder, multiply, mean, scale));
  const auto along_axis = [&](ValueId value) { return aligned_at(builder, value, axis, builder.rank(data)); };
  return in_float32(builder, data, [&](ValueId x) {
    const ValueId scaled = binary(builder, multiply, x, along_axis(scale));
    return binary_step(builder, add, scaled, along_axis(shift));
  });
}

ValueId over_root_mean_square(Builder& builder, ValueId data, const std::vector<int64_t>& axes, double epsilon) {
  using enum graph::Binary::Kind;
  const graph::Mean mean{normalize_axes(axes, builder.rank(data))};
  return in_float32(builder, data, [&](ValueId x) {
    const ValueId mean_square = builder.add_step(mean, {binary_step(builder, multiply, x, x)});
    return binary(builder, divide, x, deviation(builder, mean_square, epsilon));
  });
}

ValueId standardized(Builder& builder, ValueId data, const std::vector<int64_t>& axes, double epsilon) {
  const graph::Mean mean{normalize_axes(axes, builder.rank(data))};
  return in_float32(builder, data, [&](ValueId x) {
    const ValueId centred = binary_step(builder, graph::Binary::Kind::subtract, x, builder.add_step(mean, {x}));
    return over_root_mean_square(builder, centred, axes, epsilon);
  });
}

ValueId standardized_groups(Builder& builder, ValueId data, int axis, int64_t groups, double epsilon) {
  const Shape shape = builder.shape(data), matrix = flattened(shape, axis);
  if (groups < 1 || shape[axis] % groups != 0)
    throw refusal("{} channels do not divide into {} groups", shape[axis], groups);
  const ValueId parts = builder.reshape(data, {matrix[0], groups, matrix[1] / groups});
  return builder.reshape(standardized(builder, parts, {2}, epsilon), shape);
}

ValueId euclidean_length(Builder& builder, ValueId data, const std::vector<int64_t>& axes, bool keep_axes) {
  const ValueId squares = binary_step(builder, graph::Binary::Kind::multiply, data, data);
  return builder.add_step(graph::Unary{graph::Unary::Kind::sqrt},
                          {reduce(builder, graph::Reduction::Kind::sum, squares, axes, keep_axes)});
}

/// The largest power is 1, and the others may be tiny beside it. So whole parts and fractions are added up apart.
ValueId log_softmax(Builder& builder, ValueId data, int64_t axis) {
  using enum graph::Binary::Kind;
  const auto sum = [&](ValueId terms) { return reduce(builder, graph::Reduction::Kind::sum, terms, {axis}, true); };
  return in_float32(builder, data, [&](ValueId x) {
    const ValueId largest = reduce(builder, graph::Reduction::Kind::max, x, {axis}, true);
    const ValueId lowered = binary_step(builder, subtract, x, largest);
    const ValueId powers = builder.add_step(graph::Unary{graph::Unary::Kind::exp}, {lowered});
    const ValueId wholes = builder.add_step(graph::Unary{graph::Unary::Kind::floor}, {powers});
    const ValueId fractions = sum(binary_step(builder, subtract, powers, wholes));
    const ValueId others = binary_step(builder, add, scalar_step(builder, subtract, sum(wholes), 1), fractions);
    return binary(builder, subtract, lowered, log_one_plus(builder, others));
  });
}

ValueId local_norm(Builder& builder, ValueId data, int64_t axis, const LocalNorm& norm) {
  using enum graph::Binary::Kind;
  check_shape("", {norm.size}, DType::int8);
  std::vector<int64_t> order = other_axes({axis}, builder.rank(data));
  order.push_back(axis);
  const std::vector<int> to_last = normalize_axes(order, builder.rank(data));
  return in_float32(builder, data, [&](ValueId x) {
    const ValueId squares = builder.transpose(binary_step(builder, multiply, x, x), to_last);
    const Shape shape = builder.shape(squares);
    const graph::Pool2d window{.kind = graph::Pool2d::Kind::average,
                               .width = norm.size,
                               .columns = {.pad_before = (norm.size - 1) / 2, .pad_after = norm.size / 2},
                               .count_padding = true};
    const ValueId rows = builder.reshape(squares, {1, element_count(shape) / shape.back(), shape.back(), 1});
    const ValueId means =
        builder.transpose(builder.reshape(builder.add_step(window, {rows}), shape), graph::inverse(to_last));
    const ValueId base = scalar_step(builder, add, scalar_step(builder, multiply, means, norm.alpha), norm.bias);
    return binary(builder, divide, x, raised(builder, base, norm.beta));
  });
}

}  // namespace convmill::importer
