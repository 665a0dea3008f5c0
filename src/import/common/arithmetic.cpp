#include "import/common/arithmetic.h"

#include <algorithm>
#include <cmath>

#include "import/common/composites.h"
#include "import/common/functions.h"
#include "import/common/logic.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill::importer {
namespace {

ValueId compare_with_zero(Builder& builder, Relation relation, ValueId data) {
  return compare(builder, relation, data, builder.add_number(builder.dtype(data), 0));
}

/// Whether a divisor is known to be positive throughout.
bool is_positive(Builder& builder, ValueId divisor) {
  if (!builder.is_constant(divisor)) return builder.dtype(divisor) == DType::uint8;
  const Array values = builder.constant(divisor, "the divisor");
  builder.budget().spend(values.size());
  bool all = true;
  for (int64_t at = 0, size = values.size(); at < size; ++at) {
    if (values.integer(at) == 0) throw refusal("an integer divisor is 0");
    all &= values.integer(at) > 0;
  }
  return all;
}

}  // namespace

ValueId whole_quotient(Builder& builder, ValueId a, ValueId b, Rounding rounding) {
  using enum graph::Binary::Kind;
  const DType dtype = builder.dtype(a);
  if (builder.dtype(b) != dtype) throw refusal("{} cannot be divided by {}", name_of(dtype), name_of(builder.dtype(b)));
  if (is_float(dtype)) {
    const ValueId exact = binary_step(builder, divide, a, b);
    const ValueId below = builder.add(graph::Unary{graph::Unary::Kind::floor}, {exact});
    if (rounding == Rounding::down) return below;
    const ValueId is_negative = compare_with_zero(builder, Relation::less, exact);
    return where(builder, is_negative, ceiling(builder, exact), below);
  }
  if (!is_positive(builder, b)) {
    const ValueId is_negative = compare_with_zero(builder, Relation::less, b);
    a = where(builder, is_negative, negated(builder, a), a);
    b = absolute(builder, b);
  }
  const ValueId truncated = binary_step(builder, divide, a, b);
  if (rounding == Rounding::towards_zero) return truncated;
  const ValueId is_over = compare(builder, Relation::less, a, binary_step(builder, multiply, truncated, b));
  return binary_step(builder, subtract, truncated, cast(builder, is_over, dtype));
}

ValueId remainder_of(Builder& builder, ValueId a, ValueId b, Rounding rounding) {
  using enum graph::Binary::Kind;
  return binary(builder, subtract, a, binary_step(builder, multiply, whole_quotient(builder, a, b, rounding), b));
}

ValueId whole_power(Builder& builder, ValueId base, ValueId exponents) {
  const Array given = builder.constant(exponents, "an integer's exponent");
  builder.budget().spend(given.size());
  double largest = 0;
  for (int64_t at = 0, size = given.size(); at < size; ++at) {
    const double exponent = given.real(at);
    if (!(exponent >= 0 && exponent <= 63 && exponent == std::trunc(exponent)))
      throw refusal("an integer's exponent is {}, but must be a whole number from 0 to 63", exponent);
    largest = std::max(largest, exponent);
  }
  ValueId power =
      expand(builder, expand(builder, builder.add_number(builder.dtype(base), 1), builder.shape(base)), given.shape());
  for (int k = 0; k < largest; ++k) {
    const ValueId goes_on = compare(builder, Relation::greater, exponents, builder.add_number(given.dtype(), k));
    power = where(builder, goes_on, binary_step(builder, graph::Binary::Kind::multiply, power, base), power);
  }
  return power;
}

/// A NaN stays as it is.
ValueId sign_of(Builder& builder, ValueId data) {
  const DType dtype = builder.dtype(data);
  if (!is_float(dtype)) return limited_to(builder, data, dtype == DType::uint8 ? 0 : -1, 1);
  const ValueId is_below = compare_with_zero(builder, Relation::less, data);
  const ValueId rest = where(builder, is_below, builder.add_number(dtype, -1), data);
  const ValueId is_above = compare_with_zero(builder, Relation::greater, data);
  return where(builder, is_above, builder.add_number(dtype, 1), rest);
}

ValueId limited_to(Builder& builder, ValueId data, double low, double high) {
  using enum graph::Binary::Kind;
  return number_step(builder, minimum, number_step(builder, maximum, data, low), high);
}

ValueId counting(Builder& builder, DType dtype, int64_t count, int axis, int rank) {
  Array list = builder.budget().allocate(DType::int32, {count});
  for (int64_t k = 0; k < count; ++k) list.set_integer(k, k);
  return aligned_at(builder, cast(builder, builder.add_constant(list), dtype), axis, rank);
}

/// Each round adds the sums that lie twice as far back as in the round before.
ValueId cumulative_sum(Builder& builder, ValueId data, int64_t axis, Accumulation how) {
  const int along = normalize_axis(axis, builder.rank(data));
  const int64_t extent = builder.shape(data)[along];
  const auto shifted = [&](ValueId value, int64_t by) {
    const int64_t after = how.is_reversed ? by : 0;
    return slice_along(builder, pad_axis(builder, value, along, by - after, after), along, after, extent);
  };
  return in_float32(builder, data, [&](ValueId sums) {
    if (how.is_exclusive) sums = shifted(sums, 1);
    for (int64_t reach = 1; reach < extent; reach *= 2)
      sums = binary(builder, graph::Binary::Kind::add, sums, shifted(sums, reach));
    return sums;
  });
}

ValueId one_hot(Builder& builder, ValueId indices, int64_t extent, int64_t axis) {
  const int rank = builder.rank(indices) + 1;
  indices = builder.reshape(indices, unsqueezed(builder.shape(indices), {axis}));
  return compare(builder, Relation::equal, indices,
                 counting(builder, builder.dtype(indices), extent, normalize_axis(axis, rank), rank));
}

}  // namespace convmill::importer
