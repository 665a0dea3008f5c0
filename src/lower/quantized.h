#pragma once

#include "graph/type.h"
#include "ir/expr.h"

/// The steps of quantised arithmetic, as docs/numerics.md defines them.
namespace convmill {

/// A positive real number as `fraction * 2^(exponent - 31)`.
struct Multiplier {
  int64_t fraction = 0;
  int exponent = 0;

  static Multiplier of(double ratio);
  bool is_one() const { return fraction == 1 << 30 && exponent == 1; }
  int64_t factor_before() const { return int64_t{1} << std::max(exponent, 0); }
  int64_t shift_after() const { return std::max(-exponent, 0); }
};

/// An int32 times a multiplier, rounded twice.
ir::Expr rescale(const ir::Expr& value, const ir::Expr& factor_before, const ir::Expr& fraction,
                 const ir::Expr& shift_after);
ir::Expr rescale(const ir::Expr& value, const Multiplier& multiplier);
/// The same for a convolution's int32 or int64 sum. `part_of` gives, by name and type, a number that comes from the
/// multiplier of the sum's channel.
ir::Expr rescale_sum(const ir::Expr& sum,
                     const std::function<ir::Expr(const std::string&, DType, int64_t (*)(const Multiplier&))>& part_of);

/// An integer over a positive one, rounded towards zero.
ir::Expr truncated_quotient(const ir::Expr& value, const ir::Expr& divisor);

/// The nearest value of a narrower integer type.
ir::Expr saturate(const ir::Expr& value, DType dtype);
/// What arithmetic works on: a float32, or an int32 with the zero point removed.
ir::Expr unpack(const ir::Expr& stored, const graph::Element& element);
/// The reverse, which saturates an integer.
ir::Expr repack(const ir::Expr& value, const graph::Element& element);

/// The stored form of a float32. `rounding` is `round` or `rint`.
ir::Expr quantize(const ir::Expr& real_value, const graph::Element& element, ir::Op rounding = ir::Op::round);
/// Its first part: the nearest whole number of steps, within +-`beyond_any_type`; 0 for a NaN.
ir::Expr steps_in(const ir::Expr& real_value, const ir::Expr& scale, ir::Op rounding);
constexpr int64_t beyond_any_type = 1 << 17;

}  // namespace convmill
