#include "import/common/composites.h"

#include <algorithm>
#include <cmath>

#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill::importer {
namespace {

std::vector<ValueId> with_equal_ranks(Builder& builder, ValueId a, ValueId b) {
  const int rank = std::max(builder.rank(a), builder.rank(b));
  return {aligned_at(builder, a, rank - builder.rank(a), rank), aligned_at(builder, b, rank - builder.rank(b), rank)};
}

}  // namespace

ValueId binary(Builder& builder, graph::Binary::Kind kind, ValueId a, ValueId b,
               const std::optional<graph::Element>& element) {
  return builder.add(graph::Binary{kind}, with_equal_ranks(builder, a, b), element);
}

ValueId binary_step(Builder& builder, graph::Binary::Kind kind, ValueId a, ValueId b) {
  return builder.add_step(graph::Binary{kind}, with_equal_ranks(builder, a, b));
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
    return builder.constant(value, role);
  };
  const Array mean = per_channel(norm.mean, "the mean"), variance = per_channel(norm.variance, "the variance");
  const auto gamma = norm.gamma ? std::optional{per_channel(*norm.gamma, "the scale")} : std::nullopt;
  const auto beta = norm.beta ? std::optional{per_channel(*norm.beta, "the bias")} : std::nullopt;

  Shape shape(type.shape.size(), 1);
  shape[axis] = channels;
  Array scale = builder.budget().allocate(type.dtype, shape), shift = builder.budget().allocate(type.dtype, shape);
  for (int64_t c = 0; c < channels; ++c) {
    const double factor = (gamma ? gamma->real(c) : 1) / std::sqrt(variance.real(c) + norm.epsilon);
    scale.set_real(c, factor);
    shift.set_real(c, (beta ? beta->real(c) : 0) - mean.real(c) * factor);
  }
  const ValueId scaled = binary(builder, graph::Binary::Kind::multiply, data, builder.add_constant(scale));
  return binary_step(builder, graph::Binary::Kind::add, scaled, builder.add_constant(shift));
}

ValueId mean(Builder& builder, ValueId data, const std::vector<int64_t>& axes, bool keep_axes,
             const std::optional<graph::Element>& element) {
  if (axes.empty()) return data;
  const int rank = builder.rank(data);
  const std::vector<int64_t> ascending = other_axes(other_axes(axes, rank), rank);
  const ValueId result = builder.add(graph::Mean{normalize_axes(ascending, rank)}, {data}, element);
  return keep_axes ? result : builder.reshape(result, squeezed(builder.shape(result), ascending));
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
  if (!is_float(builder.dtype(data)) || !is_float(dtype))
    throw refusal("a cast from {} to {} is not supported", name_of(builder.dtype(data)), name_of(dtype));
  return builder.add(graph::Convert{}, {data}, graph::Element{dtype});
}

}  // namespace convmill::importer
