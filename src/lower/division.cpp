#include "lower/division.h"

#include "lower/quantized.h"

namespace convmill {
namespace {

using namespace ir;

Expr power_of_two(const Expr& bits) { return apply(Op::shift_left, {1, bits}); }

/// An input of the head, less its zero point, with its axes of extent 1 repeated.
Expr repeated_input(KernelBuilder& builder, size_t k, const std::string& name, std::vector<Expr> indices) {
  const graph::TensorType& type = builder.input_type(k);
  for (size_t axis = 0; axis < indices.size(); ++axis)
    if (type.shape[axis] == 1) indices[axis] = 0;
  return unpack(load({builder.parameter(builder.layer.head().inputs[k], name), indices}), type);
}

/// Runs `last` with the new scalar `root` set to 1 / sqrt(2 * x), for an `x` in [1/4, 1) with 29 fraction bits. The
/// root has 28.
Block with_inverse_root(const Ref& root, const Expr& x, Stmt last) {
  constexpr int64_t root_of_half = 1518500250;
  const Expr v = load(root), half = round_shift(x / 2, 1), cube = 64 * multiply_high(multiply_high(v, v), v);
  Block newton{For{{"step"}, 5, {Store{root, 8 * (multiply_high(v, 3 << 27) - multiply_high(half, cube))}}},
               Store{root, multiply_high(v, root_of_half)}};
  return with_sum(root, 1 << 28, std::move(newton), std::move(last));
}

}  // namespace

/// Three steps in Q29.
Block with_reciprocal(const Ref& inverse, const Expr& half, Stmt last) {
  const Expr v = load(inverse);
  Block newton{For{{"step"}, 3, {Store{inverse, v + 4 * multiply_high(v, (1 << 29) - multiply_high(half, v))}}},
               Store{inverse, cast(DType::int32, min(cast(DType::int64, v) * 2, INT32_MAX))}};
  return with_sum(inverse, 1515870810 + multiply_high(half, -1010580540), std::move(newton), std::move(last));
}

/// Both operands are shifted up as far as they go. The last shift undoes that; without it the result saturates, as
/// it should for a divisor of zero.
Block lower_quotient(KernelBuilder& builder) {
  const graph::TensorType& result = builder.result_type();
  const std::vector<Var> i = numbered("i", result.shape.size());
  const Expr a = repeated_input(builder, 0, "data", as_indices(i)),
             b = repeated_input(builder, 1, "divisor", as_indices(i));
  const float sa = builder.input_type(0).scale(), sb = builder.input_type(1).scale(), sy = result.scale();
  const Multiplier scale = Multiplier::of(result.dtype == DType::uint8 ? sa / (sb * sy) : sa / (double{sb} * sy));

  const Ref top = scalar("top", DType::int32), bottom = scalar("bottom", DType::int32),
            inverse = scalar("inverse", DType::int32);
  const Expr x = load(top), y = max(load(bottom), 1);
  const Expr headroom = apply(Op::leading_zeros, {2 * max(x, -1 - x) + 1}), zeros = apply(Op::leading_zeros, {y});
  const Expr quotient = multiply_high(multiply_high(x * power_of_two(headroom - 1) * 2, load(inverse)), scale.fraction);
  const Expr bits = select(less(load(bottom), 1), 0, max(headroom - zeros + (31 - scale.exponent), 0));
  const Expr steps = select(less(bits, 32), round_shift(quotient, bits), 0);

  Block body = with_reciprocal(inverse, apply(Op::shift_left, {y, zeros - 1}),
                               builder.store(as_indices(i), repack(steps, result)));
  body = with_sum(bottom, max(b, 0 - b), {}, body.front());
  return nest(i, result.shape, with_sum(top, select(less(b, 0), 0 - a, a), {}, body.front()));
}

/// The sum of squares is brought into [2^27, 2^29) by a power of 4, whose root goes into the shift.
Block lower_normalize(KernelBuilder& builder) {
  const graph::TensorType& type = builder.input_type(0);
  const Shape shape{element_count(type.shape) / type.shape.back(), type.shape.back()};
  const std::vector<Var> i = numbered("i", 2);
  const Expr value = unpack(load({builder.data(shape), as_indices(i)}), type);

  const Ref squares = scalar("sum", DType::int32), pairs = scalar("pairs", DType::int32),
            root = scalar("root", DType::int32);
  const Expr sum = load(squares), k = load(pairs);
  const Expr fraction = select(less(sum, 2), INT32_MAX, load(root) * power_of_two(max(k - 11, 0)));
  const Expr shift = max(11 - k, 0), early = type.dtype == DType::uint8 ? Expr{7} : max(7 - shift, 0);
  const Store share{{builder.parameter(builder.layer.output(), "out", shape), as_indices(i)},
                    repack(rescale(value, power_of_two(early), fraction, shift + early - 7), builder.result_type())};

  const Expr positive = max(sum, 1);
  const Expr large = select(less(k, 0), positive / 4, apply(Op::shift_left, {positive, 2 * max(k, 0)}));
  Block body = with_inverse_root(root, large, For{i[1], shape[1], {share}});
  body = with_sum(pairs, (apply(Op::leading_zeros, {positive}) - 3) / 2, {}, body.front());
  return {For{i[0], shape[0],
              with_sum(squares, 0, {For{i[1], shape[1], {Reduce{Op::add, squares, value * value}}}}, body.front())}};
}

}  // namespace convmill
