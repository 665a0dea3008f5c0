#include "import/common/composites.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill::importer {
namespace {

std::vector<ValueId> with_equal_ranks(Builder& builder, ValueId a, ValueId b) {
  const int rank = std::max(builder.rank(a), builder.rank(b));
  return {aligned_at(builder, a, rank - builder.rank(a), rank), aligned_at(builder, b, rank - builder.rank(b), rank)};
}

int64_t combine(graph::Binary::Kind kind, int64_t a, int64_t b) {
  using enum graph::Binary::Kind;
  int64_t result = kind == minimum ? std::min(a, b) : std::max(a, b);
  const bool failed = kind == power || kind == prelu || kind == shift_right ||
                      (kind == add && __builtin_add_overflow(a, b, &result)) ||
                      (kind == subtract && __builtin_sub_overflow(a, b, &result)) ||
                      (kind == multiply && __builtin_mul_overflow(a, b, &result)) ||
                      (kind == divide && (b == 0 || (a == INT64_MIN && b == -1)));
  if (failed) throw refusal("the result for {} and {} is out of range", a, b);
  return kind == divide ? a / b : result;
}

/// Combines two integer constants of the same shape, or of which one has a single element.
ValueId integer_arithmetic(Builder& builder, graph::Binary::Kind kind, ValueId a, ValueId b) {
  const Array left = builder.constant(a, "an integer operand"), right = builder.constant(b, "an integer operand");
  if (left.dtype() != right.dtype() || (left.shape() != right.shape() && left.size() != 1 && right.size() != 1))
    throw refusal("{}{} cannot be combined with {}{}", name_of(left.dtype()), to_string(left.shape()),
                  name_of(right.dtype()), to_string(right.shape()));
  Shape shape = left.size() == 1 ? right.shape() : left.shape();
  shape.insert(shape.begin(), std::max(builder.rank(a), builder.rank(b)) - shape.size(), 1);
  Array result = builder.budget().allocate(left.dtype(), shape);
  for (int64_t at = 0; at < result.size(); ++at)
    result.set_integer(at, combine(kind, left.integer(at % left.size()), right.integer(at % right.size())));
  return builder.add_constant(result);
}

ValueId deviation(Builder& builder, ValueId variance, double epsilon) {
  return builder.add_step(graph::Unary{graph::Unary::Kind::sqrt},
                          {scalar_step(builder, graph::Binary::Kind::add, variance, epsilon)});
}

}  // namespace

ValueId binary(Builder& builder, graph::Binary::Kind kind, ValueId a, ValueId b,
               const std::optional<graph::Element>& element) {
  if (builder.type(a).is_unscaled_integer()) return integer_binary(builder, kind, a, b);
  return builder.add(graph::Binary{kind}, with_equal_ranks(builder, a, b), element);
}

ValueId integer_binary(Builder& builder, graph::Binary::Kind kind, ValueId a, ValueId b) {
  using enum graph::Binary::Kind;
  const bool simple = builder.shape(a) == builder.shape(b) || element_count(builder.shape(a)) == 1 ||
                      element_count(builder.shape(b)) == 1;
  if (builder.is_constant(a) && builder.is_constant(b) && simple && kind != shift_right)
    return integer_arithmetic(builder, kind, a, b);
  if (kind == divide || kind == shift_right) {
    const std::string_view role = kind == divide ? "an integer divisor" : "the shift";
    const Array amounts = builder.constant(b, role);
    builder.budget().spend(amounts.size());
    for (int64_t at = 0, size = amounts.size(); at < size; ++at)
      if (const double amount = amounts.real(at); kind == divide ? amount < 1 : amount < 0 || amount > 31)
        throw refusal("{} is {}, but must be {}", role, amount, kind == divide ? "positive" : "from 0 to 31");
  }
  return builder.add(graph::Binary{kind}, with_equal_ranks(builder, a, b), graph::Element{builder.dtype(a)});
}

ValueId binary_step(Builder& builder, graph::Binary::Kind kind, ValueId a, ValueId b) {
  return builder.add_step(graph::Binary{kind}, with_equal_ranks(builder, a, b));
}

ValueId scalar_step(Builder& builder, graph::Binary::Kind kind, ValueId a, double b) {
  return binary_step(builder, kind, a, builder.add_scalar(builder.dtype(a), b));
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

ValueId aligned_at(Builder& builder, ValueId value, int axis, int rank) {
  const Shape own = builder.shape(value);
  if (axis + std::ssize(own) > rank)
    throw refusal("the shape {} does not fit at axis {} of rank {}", to_string(own), axis, rank);
  Shape shape(rank, 1);
  std::ranges::copy(own, shape.begin() + axis);
  return builder.reshape(value, shape);
}

ValueId dense(Builder& builder, ValueId data, const Weights& weights, std::optional<ValueId> bias,
              const std::optional<graph::Element>& element) {
  Shape shape = builder.shape(data);
  const Shape matrix = builder.shape(weights.matrix);
  if (matrix.size() != 2) throw refusal("the weights have the shape {}, but must be a matrix", to_string(matrix));
  const bool by_rows = weights.layout == graph::ohwi;
  const int64_t outputs = matrix[by_rows ? 0 : 1], depth = matrix[by_rows ? 1 : 0];
  if (shape.empty() || shape.back() != depth)
    throw refusal("the data has the shape {}, but the weights {} take a last axis of {}", to_string(shape),
                  to_string(matrix), depth);

  std::vector<ValueId> inputs{
      builder.reshape(data, {1, 1, element_count(shape) / depth, depth}),
      builder.reshape(weights.matrix, by_rows ? Shape{outputs, 1, 1, depth} : Shape{1, 1, depth, outputs})};
  if (bias) inputs.push_back(*bias);
  shape.back() = outputs;
  const graph::Conv2d conv{.filter_layout = weights.layout, .rounds_scale_product = weights.rounds_scale_product};
  return builder.reshape(builder.add(conv, inputs, element), shape);
}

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
  const auto along_axis = [&](ValueId value) {
    return aligned_at(builder, cast(builder, value, type.dtype), axis, builder.rank(data));
  };
  const ValueId scaled = binary(builder, multiply, data, along_axis(scale));
  return binary_step(builder, add, scaled, along_axis(shift));
}

ValueId reduce(Builder& builder, std::optional<graph::Reduction::Kind> kind, ValueId data,
               const std::vector<int64_t>& axes, bool keep_axes, const std::optional<graph::Element>& element) {
  if (axes.empty()) return data;
  const int rank = builder.rank(data);
  const std::vector<int64_t> ascending = other_axes(other_axes(axes, rank), rank);
  const std::vector<int> reduced = normalize_axes(ascending, rank);
  const ValueId result =
      builder.add(kind ? graph::Op{graph::Reduction{*kind, reduced}} : graph::Mean{reduced}, {data}, element);
  return keep_axes ? result : builder.reshape(result, squeezed(builder.shape(result), ascending));
}

ValueId standardized(Builder& builder, ValueId data, int axis, double epsilon) {
  using enum graph::Binary::Kind;
  graph::Mean mean;
  while (axis < builder.rank(data)) mean.axes.push_back(axis++);
  const ValueId centred = binary_step(builder, subtract, data, builder.add_step(mean, {data}));
  const ValueId variance = builder.add_step(mean, {binary_step(builder, multiply, centred, centred)});
  return binary(builder, divide, centred, deviation(builder, variance, epsilon));
}

ValueId global_pool(Builder& builder, graph::Pool2d::Kind kind, ValueId image) {
  const Shape shape = builder.shape(image);
  return builder.add(graph::Pool2d{kind, shape[1], shape[2]}, {image});
}

ValueId pad(Builder& builder, ValueId data, const std::vector<int64_t>& pairs, double value) {
  if (std::ssize(pairs) != int64_t{2} * builder.rank(data))
    throw refusal("there are {} paddings, but data of rank {} takes two for each axis", pairs.size(),
                  builder.rank(data));
  graph::Pad op{.value = static_cast<float>(value)};
  for (size_t k = 0; k < pairs.size(); ++k) (k % 2 == 0 ? op.before : op.after).push_back(pairs[k]);
  return builder.add(op, {data});
}

ValueId cast(Builder& builder, ValueId data, DType dtype) {
  if (builder.dtype(data) == dtype) return data;
  const bool converts = is_float(builder.dtype(data)) && is_float(dtype);
  return builder.add(converts ? graph::Op{graph::Convert{}} : graph::Cast{}, {data}, graph::Element{dtype});
}

}  // namespace convmill::importer
