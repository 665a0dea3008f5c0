#include "lower/quantized_sum.h"

#include <algorithm>
#include <cmath>

#include "ir/arithmetic.h"
#include "ir/bounds.h"
#include "ir/simplify.h"

namespace convmill {
namespace {

using namespace ir;

/// The reference brings both values to a common scale, with room to spare, and their sum to the result's.
struct CommonScale {
  CommonScale(const graph::Element& a_type, const graph::Element& b_type, const graph::Element& result)
      : headroom{result.dtype == DType::int16 ? 1 << 15 : 1 << 20} {
    const double common = 2.0 * std::max(a_type.scale(), b_type.scale());
    of_a = Multiplier::of(a_type.scale() / common);
    of_b = Multiplier::of(b_type.scale() / common);
    of_sum = Multiplier::of(common / (static_cast<double>(headroom) * result.scale()));
  }

  /// The multiplier of the value with the larger scale is a half, which rounds nothing.
  Expr aligned(const Expr& value, const Multiplier& by) const {
    return by.fraction == 1 << 30 && by.exponent == 0 ? value * (headroom / 2) : rescale(value * headroom, by);
  }

  int64_t headroom;
  Multiplier of_a, of_b, of_sum;
};

Interval unpacked_range(const graph::Element& type) {
  return {lowest(type.dtype) - type.zero_point(), highest(type.dtype) - type.zero_point()};
}

/// (a * by_a + b * by_b + offset) >> shift
struct Plane {
  /// The zero points that `a` and `b` end by subtracting join the offset, if the sum has room for them.
  Expr at(const Expr& a, const Expr& b) const {
    int64_t joined = offset, largest = 0;
    const auto stored = [&](const Expr& value, int64_t by) {
      const auto* difference = as_op(value, Op::subtract);
      const auto zero_point = difference != nullptr ? as_integer(difference->args[1]) : std::nullopt;
      Expr term = zero_point ? difference->args[0] : value;
      const Interval range = Scope{}.bounds(term);
      joined -= zero_point.value_or(0) * by;
      largest += std::max(-range.low, range.high) * std::abs(by);
      return term * by;
    };
    const Expr first = stored(a, by_a), second = stored(b, by_b);
    const bool fits = largest <= INT32_MAX && std::abs(joined) <= INT32_MAX;
    return apply(Op::shift_right, {fits ? first + second + joined : a * by_a + b * by_b + offset, shift});
  }

  int64_t by_a, by_b, offset, shift;
};

/// Bytes make only 65,536 pairs, and most often some plane gives the reference's result for every one of them.
std::optional<Plane> fit_plane(Op op, const graph::Element& a_type, const graph::Element& b_type,
                               const graph::Element& result) {
  const CommonScale scale{a_type, b_type, result};
  const double a_ratio = double{a_type.scale()} / result.scale(),
               b_ratio = double{b_type.scale()} / result.scale() * (op == Op::add ? 1 : -1);
  const Interval as = unpacked_range(a_type), bs = unpacked_range(b_type), results = unpacked_range(result);
  const auto size = [](Interval range) { return static_cast<double>(std::max(-range.low, range.high)); };
  // The bound leaves room for the offset, and for the factors to be nudged.
  const int shift = 30 - std::ilogb(size(as) * a_ratio + size(bs) * std::abs(b_ratio) + 2);
  if (scale.of_sum.exponent > 0 || shift < 12) return {};

  struct Point {
    int64_t a, b, result;
  };
  const auto scaled = [](int64_t value, const Multiplier& by) {
    return compute(Op::round_shift, compute(Op::multiply_high, value, by.fraction), by.shift_after());
  };
  std::vector<Point> points;
  for (int64_t a = as.low; a <= as.high; ++a) {
    for (int64_t b = bs.low; b <= bs.high; ++b) {
      const int64_t sum = compute(op, scaled(a * scale.headroom, scale.of_a), scaled(b * scale.headroom, scale.of_b));
      points.push_back({a, b, scaled(sum, scale.of_sum)});
    }
  }

  const int64_t step = int64_t{1} << shift;
  for (const int nudge_a : {0, 1, -1, 2, -2}) {
    for (const int nudge_b : {0, 1, -1, 2, -2}) {
      const int64_t by_a = std::llround(std::ldexp(a_ratio, shift)) + nudge_a,
                    by_b = std::llround(std::ldexp(b_ratio, shift)) + nudge_b;
      Interval offsets{0, step - 1};
      for (const Point& point : points) {
        const int64_t least =
            std::clamp(point.result, results.low, results.high) * step - point.a * by_a - point.b * by_b;
        if (point.result > results.low) offsets.low = std::max(offsets.low, least);
        if (point.result < results.high) offsets.high = std::min(offsets.high, least + step - 1);
        if (offsets.low > offsets.high) break;
      }
      if (offsets.low <= offsets.high) return Plane{by_a, by_b, offsets.low, shift};
    }
  }
  return {};
}

}  // namespace

Expr quantized_sum(Op op, const Expr& a, const graph::Element& a_type, const Expr& b, const graph::Element& b_type,
                   const graph::Element& result) {
  const bool are_bytes = size_of(a_type.dtype) == 1 && size_of(b_type.dtype) == 1 && size_of(result.dtype) == 1;
  if (const auto plane = are_bytes ? fit_plane(op, a_type, b_type, result) : std::nullopt)
    return saturate(plane->at(simplify(a), simplify(b)) + result.zero_point(), result.dtype);
  const CommonScale scale{a_type, b_type, result};
  return repack(rescale(apply(op, {scale.aligned(a, scale.of_a), scale.aligned(b, scale.of_b)}), scale.of_sum), result);
}

Expr quantized_squared_difference(const Expr& a, const graph::Element& a_type, const Expr& b,
                                  const graph::Element& b_type, const graph::Element& result) {
  const int headroom = result.dtype == DType::int16 ? 1 : 128;
  const double common = 2.0 * std::max(a_type.scale(), b_type.scale());
  const Expr difference = rescale(a * headroom, Multiplier::of(a_type.scale() / common)) -
                          rescale(b * headroom, Multiplier::of(b_type.scale() / common));
  return rescale(difference * difference,
                 Multiplier::of(common * common / (headroom * headroom * double{result.scale()})));
}

}  // namespace convmill
