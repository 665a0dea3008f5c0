#include "import/common/composites.h"

#include <algorithm>

#include "import/common/logic.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill::importer {
namespace {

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

}  // namespace

std::vector<ValueId> with_equal_ranks(Builder& builder, std::vector<ValueId> values) {
  int rank = 0;
  for (const ValueId value : values) rank = std::max(rank, builder.rank(value));
  for (ValueId& value : values) value = aligned_at(builder, value, rank - builder.rank(value), rank);
  return values;
}

ValueId binary(Builder& builder, graph::Binary::Kind kind, ValueId a, ValueId b,
               const std::optional<graph::Element>& element) {
  if (builder.type(a).is_unscaled_integer()) return integer_binary(builder, kind, a, b);
  return builder.add(graph::Binary{kind}, with_equal_ranks(builder, {a, b}), element);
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
  return builder.add(graph::Binary{kind}, with_equal_ranks(builder, {a, b}), graph::Element{builder.dtype(a)});
}

ValueId binary_step(Builder& builder, graph::Binary::Kind kind, ValueId a, ValueId b) {
  return builder.add_step(graph::Binary{kind}, with_equal_ranks(builder, {a, b}));
}

ValueId scalar_step(Builder& builder, graph::Binary::Kind kind, ValueId a, double b) {
  return binary_step(builder, kind, a, builder.add_scalar(builder.dtype(a), b));
}

ValueId number_step(Builder& builder, graph::Binary::Kind kind, ValueId a, double b) {
  return binary_step(builder, kind, a, builder.add_number(builder.dtype(a), b));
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

ValueId matrix_product(Builder& builder, ValueId a, ValueId b, const std::optional<graph::Element>& element,
                       bool rounds_scale_product) {
  if (builder.rank(b) == 1) {
    const ValueId column = builder.reshape(b, unsqueezed(builder.shape(b), {1}));
    const ValueId result = matrix_product(builder, a, column, element, rounds_scale_product);
    return builder.reshape(result, squeezed(builder.shape(result), {-1}));
  }
  if (builder.rank(b) <= 2) return dense(builder, a, {b, graph::hwio, rounds_scale_product}, {}, element);
  const bool is_row = builder.rank(a) == 1;
  const std::vector<ValueId> aligned = with_equal_ranks(builder, {a, b});
  Shape left = builder.shape(aligned[0]), right = builder.shape(aligned[1]);
  const size_t stacks = left.size() - 2;
  const int64_t rows = left[stacks], depth = left.back(), columns = right.back();
  if (right[stacks] != depth)
    throw refusal("the shapes {} and {} cannot be multiplied", to_string(builder.shape(a)),
                  to_string(builder.shape(b)));
  for (size_t axis = 0; axis < stacks; ++axis) left[axis] = right[axis] = std::max(left[axis], right[axis]);

  // Each pair of matrices is one group of a convolution.
  const auto side_by_side = [&](ValueId value, const Shape& shape) {
    const ValueId whole = expand(builder, value, shape);
    const Shape parts{1, 1, element_count(shape) / shape[stacks] / shape.back(), shape[stacks], shape.back()};
    return shuffle(builder, whole, parts, {0, 1, 3, 2, 4}, {1, 1, 1, 2});
  };
  const std::vector<ValueId> inputs{side_by_side(aligned[0], left), side_by_side(aligned[1], right)};
  const int64_t groups = element_count(left) / rows / depth;
  const graph::Conv2d conv{
      .groups = groups, .filter_layout = graph::hwio, .rounds_scale_product = rounds_scale_product};
  // With the same axes as above, the transposes between two products cancel.
  const ValueId products = builder.reshape(builder.add(conv, inputs, element), {1, 1, rows, groups, columns});
  left.back() = columns;
  return builder.reshape(builder.transpose(products, {0, 1, 3, 2, 4}), is_row ? squeezed(left, {-2}) : left);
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

ValueId reversed_order(Builder& builder, ValueId data) {
  const graph::Element element = builder.type(data);
  if (is_float(element.dtype)) return scalar_step(builder, graph::Binary::Kind::multiply, data, -1);
  const ValueId ends =
      builder.add_constant(Array::of(element.dtype, {}, {element.dtype == DType::uint8 ? 255.0 : -1.0}));
  return builder.reinterpret(integer_binary(builder, graph::Binary::Kind::subtract, ends, data), element);
}

ValueId constant_product(Builder& builder, ValueId list, bool keep_axes) {
  const Array factors = builder.constant(list, "the data");
  if (is_float(factors.dtype()) || factors.shape().size() > 1) throw refusal("the data must be a list of integers");
  builder.budget().spend(factors.size());
  int64_t product = 1;
  for (int64_t at = 0; at < factors.size(); ++at)
    product = combine(graph::Binary::Kind::multiply, product, factors.integer(at));
  Array result{factors.dtype(), Shape(keep_axes ? factors.shape().size() : 0, 1)};
  result.set_integer(0, product);
  return builder.add_constant(result);
}

ValueId global_pool(Builder& builder, graph::Pool2d::Kind kind, ValueId image) {
  const Shape shape = builder.shape(image);
  if (shape.size() == 4) return builder.add(graph::Pool2d{kind, shape[1], shape[2]}, {image});
  const ValueId rows = builder.reshape(image, {shape[0], shape[1] * shape[2], shape[3], shape[4]});
  return builder.reshape(global_pool(builder, kind, rows), {shape[0], 1, 1, 1, shape[4]});
}

ValueId pad(Builder& builder, ValueId data, const std::vector<int64_t>& pairs, double value) {
  if (std::ssize(pairs) != int64_t{2} * builder.rank(data))
    throw refusal("there are {} paddings, but data of rank {} takes two for each axis", pairs.size(),
                  builder.rank(data));
  graph::Pad op{.value = static_cast<float>(value)};
  for (size_t k = 0; k < pairs.size(); ++k) (k % 2 == 0 ? op.before : op.after).push_back(pairs[k]);
  const DType dtype = builder.dtype(data);
  if (is_float(dtype) || (size_of(dtype) <= 2 && dtype != DType::boolean)) return builder.add(op, {data});

  // A Pad's float cannot hold every wide integer.
  for (int axis = 0; axis < builder.rank(data); ++axis) {
    const auto margin = [&](int64_t extent) {
      Shape shape = builder.shape(data);
      shape[axis] = extent;
      return expand(builder, builder.add_number(dtype, value), shape);
    };
    data = concat(builder, {margin(op.before[axis]), data, margin(op.after[axis])}, axis);
  }
  return data;
}

ValueId pad_axis(Builder& builder, ValueId data, int axis, int64_t before, int64_t after) {
  std::vector<int64_t> pairs(size_t{2} * builder.rank(data));
  pairs.at(size_t{2} * axis) = before;
  pairs.at(size_t{2} * axis + 1) = after;
  return before == 0 && after == 0 ? data : pad(builder, data, pairs, 0);
}

ValueId cast(Builder& builder, ValueId data, DType dtype) {
  if (builder.dtype(data) == dtype) return data;
  if (dtype == DType::boolean) {
    const ValueId stored = builder.reinterpret(data, {builder.dtype(data)});
    return compare(builder, Relation::unequal, stored, builder.add_constant(Array{builder.dtype(data), {}}));
  }
  const bool converts = is_float(builder.dtype(data)) && is_float(dtype);
  return builder.add(converts ? graph::Op{graph::Convert{}} : graph::Cast{}, {data}, graph::Element{dtype});
}

ValueId in_float32(Builder& builder, ValueId data, const std::function<ValueId(ValueId)>& function) {
  const DType dtype = builder.dtype(data);
  if (!is_float(dtype) || size_of(dtype) != 2) return function(data);
  return cast(builder, function(cast(builder, data, DType::float32)), dtype);
}

}  // namespace convmill::importer
