#include "lower/sigmoid.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "ir/simplify.h"

namespace convmill {

using namespace ir;

/// Both come of 1 / (1 + exp(-x)) for a positive x, which for tanh is doubled. Products have 15 fraction bits.
Block sigmoid_loops(const graph::Sigmoid& op, const Buffer& data, const Buffer& out) {
  const int bits = fraction_bits(op);
  Block steps;
  std::vector<Ref> variables;
  const auto let = [&](const Expr& value) {
    const Ref& variable = variables.emplace_back(scalar(fmt::format("v{}", variables.size()), DType::int32));
    steps.emplace_back(Store{variable, value});
    return load(variable);
  };
  const auto down = [](const Expr& value, int by) { return apply(Op::shift_right, {value, by}); };
  const auto times = [&](const Expr& a, const Expr& b) { return down(a * b + (1 << 14), 15); };
  const Var i{"i0"};
  const Expr x = let(cast(DType::int32, load({data, {i}})));

  // A series about -1/8 gives the power of the last quarter or less, and a factor that of each bit above.
  const Expr size = let(max(max(x, 0 - x), 1)), quarters = let(down(size - 1, bits - 2));
  const Expr t = let(quarters * (1 << 13) - size * (1 << (15 - bits)) + (1 << 12)), t2 = let(times(t, t));
  const Expr higher = times(down(times(t2, t2) + 2, 2) + times(t2, t), q15::third) + t2;
  Expr power = let(min(times(t + down(higher + 1, 1), q15::exp_of_minus_eighth) + q15::exp_of_minus_eighth, INT16_MAX));
  for (int bit = 0; bit < std::min(17 - bits, 7); ++bit)
    power =
        let(select(less(down(quarters, bit + 1) * 2, down(quarters, bit)), times(power, q15::factors.at(bit)), power));
  if (bits < 10) power = select(less(quarters, 128), power, 0);

  // Three of Newton's steps give 2 / (1 + power), with 13 fraction bits.
  const Expr half = let(down(power, 1) + (1 << 14));
  Expr inverse = let(times(half, q15::guess_slope) + q15::guess_start);
  for (int step = 0; step < 3; ++step) inverse = let(inverse + times(inverse, (1 << 13) - times(half, inverse)) * 4);

  const Expr upper = let(min(op.is_tanh ? (inverse - (1 << 13)) * 4 : inverse * 2, INT16_MAX));
  const Expr result =
      select(less(0, x), upper, select(less(x, 0), (op.is_tanh ? 0 : INT16_MAX) - upper, op.is_tanh ? 0 : 1 << 14));
  steps.emplace_back(Store{{out, {i}}, cast(DType::int16, result)});
  return simplify(Block{For{i, out->shape[0], with_scalars(variables, std::move(steps))}});
}

Block lower_sigmoid(KernelBuilder& builder, const graph::Sigmoid& op) {
  const Shape flat{element_count(builder.result_type().shape)};
  const Buffer data = builder.data(flat);
  return sigmoid_loops(op, data, builder.out(flat));
}

}  // namespace convmill
