#include "lower/softmax.h"

#include <array>
#include <cmath>

#include "ir/arithmetic.h"
#include "ir/walk.h"
#include "lower/division.h"
#include "lower/quantized.h"

namespace convmill {
namespace {

using namespace ir;

int64_t high(int64_t a, int64_t b) { return compute(Op::multiply_high, a, b); }
int64_t shifted(int64_t a, int64_t bits) { return compute(Op::round_shift, a, bits); }

/// e^a in Q31, for a negative `a` with 26 bits of fraction: a series on the last quarter, times a factor for each bit
/// of the rest.
int64_t fixed_exp(int64_t a) {
  constexpr int64_t quarter = 1 << 24, third = 715827883, exp_of_minus_eighth = 1895147668;
  constexpr std::array<int64_t, 7> factors{1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242};
  const int64_t part = (a & (quarter - 1)) - quarter;
  const int64_t t = 32 * part + (1 << 28), t2 = high(t, t);
  const int64_t series = t + shifted(high(shifted(high(t2, t2), 2) + high(t2, t), third) + t2, 1);
  int64_t result = exp_of_minus_eighth + high(exp_of_minus_eighth, series);
  for (size_t bit = 0; bit < factors.size(); ++bit)
    if (((part - a) / quarter >> bit) % 2 != 0) result = high(result, factors[bit]);
  return result;
}

/// e^(-step * d) for each distance d that an 8-bit value can have from the largest.
std::vector<int64_t> exp_table(double step) {
  const Multiplier scale = Multiplier::of(std::min<double>(std::ldexp(step, 26), INT32_MAX));
  std::vector<int64_t> table(256);
  for (int64_t d = 0; d < 256 && d <= (int64_t{31} << 26) >> scale.exponent; ++d) {
    const int64_t a = high(-d * scale.factor_before(), scale.fraction);
    table[d] = a == 0 ? INT32_MAX : fixed_exp(a);
  }
  return table;
}

/// The loops over one row: along `i` to store, and along `r0` to reduce.
struct Row {
  Var i;
  int64_t length;
  Expr value, largest;
  Ref out;

  Stmt each(Stmt body) const { return For{i, length, {std::move(body)}}; }
  Stmt over(const Reduce& step) const { return For{Var{"r0"}, length, substitute(Block{step}, i, Var{"r0"})}; }
};

/// The powers wait in the result, unless that would round them.
Block normalize_floats(const Row& row, float beta) {
  const Ref sum = scalar("sum", DType::float32);
  const Expr power = apply(Op::exp, {(row.value - row.largest) * real(DType::float32, beta)});
  const bool waits = row.out.buffer->dtype == DType::float32;
  const Expr kept = waits ? load(row.out) : power;
  Block steps{row.over(Reduce{Op::add, sum, kept})};
  if (waits) steps.insert(steps.begin(), row.each(Store{row.out, power}));
  // The sum is at least 1, so its reciprocal is safe.
  const Ref inverse = scalar("inverse", DType::float32);
  const Stmt shares = row.each(Store{row.out, cast(row.out.buffer->dtype, kept * load(inverse))});
  return with_sum(sum, 0, steps, with_sum(inverse, 1 / load(sum), {}, shares).front());
}

/// Divides by the sum through its reciprocal.
Block normalize_integers(const Row& row, const Expr& power, const graph::Element& result) {
  constexpr int sum_bits = 12;
  const Ref sum = scalar("sum", row.length < 1 << sum_bits ? DType::int32 : DType::int64),
            zeros = scalar("zeros", DType::int32), inverse = scalar("inverse", DType::int32);
  const Expr total = cast(DType::int32, min(load(sum), INT32_MAX));
  const Expr half = apply(Op::shift_left, {total, load(zeros) - 1});
  const Expr bits = (result.dtype == DType::int16 ? 27 : 35) - load(zeros);
  // A shift by 32 bits or more leaves nothing.
  const Expr factor = max(load(inverse) * min(max(32 - bits, 0), 1), 0);
  const Expr share = round_shift(multiply_high(power, factor), min(max(bits, 0), 31));
  Block divide = with_reciprocal(inverse, half, row.each(Store{row.out, repack(share, result)}));
  return with_sum(sum, 0, {row.over(Reduce{Op::add, sum, cast(sum.buffer->dtype, round_shift(power, sum_bits))})},
                  with_sum(zeros, apply(Op::leading_zeros, {total}), {}, divide.front()).front());
}

/// 513 samples in Q15 of a function on [from, to]. Each but the last is moved by half the error of the line to the
/// next.
std::vector<int64_t> samples_of(double (*function)(double), double from, double to) {
  const double width = (to - from) / 512;
  std::vector<int64_t> samples;
  for (int k = 0; k < 512; ++k) {
    const double x = from + k * width;
    const int64_t here = std::llround(32768 * function(x)), middle = std::llround(32768 * function(x + width / 2));
    const int64_t line = std::llround((32768 * function(x + width) + static_cast<double>(here)) / 2);
    samples.push_back(std::min<int64_t>(here - shifted(line - middle, 1), INT16_MAX));
  }
  samples.push_back(std::min<int64_t>(std::llround(32768 * function(to)), INT16_MAX));
  return samples;
}

/// Interpolates between samples that are 128 apart, at `x` limited to 16 bits.
Expr between(KernelBuilder& builder, const std::string& name, const std::vector<int64_t>& samples, const Expr& x) {
  const Expr place = min(max(x, 0), UINT16_MAX), piece = apply(Op::shift_right, {place, 7});
  const auto sample = [&](int next) {
    return cast(DType::int32, builder.look_up(name, DType::int16, samples, piece + next));
  };
  return sample(0) + apply(Op::shift_right, {(sample(1) - sample(0)) * (piece * -128 + place) + 64, 7});
}

/// Takes both the powers and the reciprocal of their sum from tables. The powers wait in the result.
Block normalize_int16(KernelBuilder& builder, const Row& row, float step) {
  const Ref sum = scalar("sum", DType::int32), top = scalar("top", DType::int32),
            inverse = scalar("inverse", DType::int32);
  const Expr exponent = rescale(row.value - row.largest, Multiplier::of(step / (10.0 / 65535))) + 65535;
  const Expr power = between(builder, "powers", samples_of([](double x) { return std::exp(x); }, -10, 0), exponent);
  const Expr fraction = round_shift(apply(Op::shift_left, {load(sum), 30 - load(top)}), 14) - 65536;
  const Expr reciprocal = between(builder, "inverses", samples_of([](double x) { return 1 / x; }, 1, 2), fraction);
  const Expr kept = cast(DType::int32, load(row.out));
  const Store share{row.out,
                    repack(round_shift(kept * load(inverse), min(max(load(top), 0), 31)), builder.result_type())};
  const Block divide = with_sum(top, 31 - apply(Op::leading_zeros, {load(sum)}), {},
                                with_sum(inverse, reciprocal, {}, row.each(share)).front());
  return with_sum(sum, 0, {row.each(Store{row.out, cast(DType::int16, power)}), row.over(Reduce{Op::add, sum, kept})},
                  divide.front());
}

}  // namespace

Block lower_softmax(KernelBuilder& builder, const graph::Softmax& op) {
  const graph::TensorType& type = builder.input_type(0);
  const int64_t length = type.shape[op.axis], inner = strides_of(type.shape)[op.axis];
  const Shape shape{element_count(type.shape) / length / inner, length, inner};
  const std::vector<Var> i = numbered("i", 3);
  const bool is_real = is_float(type.dtype);
  const Ref largest = scalar("largest", is_real ? DType::float32 : DType::int32);
  const Row row{i[1],
                length,
                cast(largest.buffer->dtype, load({builder.data(shape), as_indices(i)})),
                load(largest),
                {builder.parameter(builder.layer.output(), "out", shape), as_indices(i)}};

  // The limits never bind. They show that the index lies in the table.
  const auto power = [&] {
    return builder.look_up("powers", DType::int32, exp_table(static_cast<double>(op.beta) * type.scale()),
                           max(min(max(row.largest, lowest(type.dtype)), highest(type.dtype)) - row.value, 0));
  };
  const Block normalize = is_real                      ? normalize_floats(row, op.beta)
                          : type.dtype == DType::int16 ? normalize_int16(builder, row, op.beta * type.scale())
                                                       : normalize_integers(row, power(), builder.result_type());
  const Expr least = is_real ? real(DType::float32, -INFINITY) : Expr{lowest(type.dtype)};
  return nest({{i[0], i[2]}}, {shape[0], inner},
              with_sum(largest, least, {row.over(Reduce{Op::max, largest, row.value})}, normalize.front()));
}

}  // namespace convmill
