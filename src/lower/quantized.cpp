#include "lower/quantized.h"

#include <cmath>

#include "ir/simplify.h"

namespace convmill {

using namespace ir;

Multiplier Multiplier::of(double ratio) {
  Multiplier result;
  result.fraction = std::llround(std::ldexp(std::frexp(ratio, &result.exponent), 31));
  if (result.fraction > INT32_MAX) result = {result.fraction / 2, result.exponent + 1};
  return result.exponent < -31 ? Multiplier{} : result;
}

Expr rescale(const Expr& value, const Expr& factor_before, const Expr& fraction, const Expr& shift_after) {
  return round_shift(multiply_high(value * factor_before, fraction), shift_after);
}

Expr rescale(const Expr& value, const Multiplier& multiplier) {
  return rescale(value, multiplier.factor_before(), multiplier.fraction, multiplier.shift_after());
}

Expr rescale_sum(const Expr& sum,
                 const std::function<Expr(const std::string&, DType, int64_t (*)(const Multiplier&))>& part_of) {
  if (sum.dtype() == DType::int32) {
    const Expr factor = part_of("factor", DType::int32, [](const Multiplier& m) { return m.factor_before(); });
    const Expr fraction = part_of("multiplier", DType::int32, [](const Multiplier& m) { return m.fraction; });
    return rescale(sum, factor, fraction,
                   part_of("shift", DType::int32, [](const Multiplier& m) { return m.shift_after(); }));
  }
  const Expr fraction = part_of("multiplier", DType::int16, [](const Multiplier& m) {
    return std::min<int64_t>((m.fraction + (1 << 15)) >> 16, INT16_MAX);
  });
  const Expr shift = part_of("shift", DType::int8, [](const Multiplier& m) -> int64_t { return 14 - m.exponent; });
  const Expr doubled = apply(Op::shift_right, {sum * cast(DType::int64, fraction), cast(DType::int64, shift)});
  return cast(DType::int32, apply(Op::shift_right, {doubled + 1, 1}));
}

Expr truncated_quotient(const Expr& value, const Expr& divisor) {
  return select(less(value, 0), 0 - (0 - value) / divisor, value / divisor);
}

Expr saturate(const Expr& value, DType dtype) { return cast(dtype, min(max(value, lowest(dtype)), highest(dtype))); }

Expr unpack(const Expr& stored, const graph::Element& element) {
  if (is_float(element.dtype)) return cast(DType::float32, stored);
  return cast(DType::int32, stored) - element.zero_point();
}

Expr repack(const Expr& value, const graph::Element& element) {
  if (is_float(element.dtype)) return cast(element.dtype, value);
  // Limiting before the zero point is added keeps the addition from overflowing.
  const int32_t zero = element.zero_point();
  return cast(element.dtype, min(max(value, lowest(element.dtype) - zero), highest(element.dtype) - zero) + zero);
}

Expr steps_in(const Expr& real_value, const Expr& scale, Op rounding) {
  const Expr steps = apply(rounding, {real_value / scale});
  return cast(DType::int32,
              select(less_equal(real_value, real_value), min(beyond_any_type, max(-beyond_any_type, steps)), 0));
}

Expr quantize(const Expr& real_value, const graph::Element& element, Op rounding) {
  if (is_float(element.dtype)) return cast(element.dtype, real_value);
  return simplify(repack(steps_in(real_value, real(DType::float32, element.scale()), rounding), element));
}

}  // namespace convmill
