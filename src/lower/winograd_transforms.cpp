#include "lower/winograd_transforms.h"

#include <numbers>

namespace convmill::winograd {
namespace {

using namespace ir;

constexpr double root = std::numbers::sqrt2;

Expr times(const Expr& value, double factor) { return value * real(DType::float32, factor); }

}  // namespace

std::array<double, 6> transform_filter(int64_t side, DType dtype, const std::array<double, 3>& taps) {
  const auto [a, b, c] = taps;
  if (!is_float(dtype)) {
    if (side == 2) return {2 * a, a + b + c, a - b + c, 2 * c};
    return {6 * a, -4 * (a + b + c), -4 * (a - b + c), a + 2 * b + 4 * c, a - 2 * b + 4 * c, 12 * c};
  }
  if (side == 2) return {a, (a + b + c) / 2, (a - b + c) / 2, c};
  const double near = a + c / 2, far = a + 2 * c;
  return {a, -(near + b / root) / 3, (near - b / root) / 3, (far + b * root) / 3, (far - b * root) / 3, c};
}

Line recover_filter(const Line& points) {
  const Line& u = points;
  return {u.front(), u.size() == 4 ? u[1] - u[2] : times(u[3] - u[4], 1.5 / root), u.back()};
}

Line transform_input(const Line& pixels) {
  const Line& d = pixels;
  if (d.size() == 4) return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
  if (!is_float(d[0].dtype())) {
    const Expr even = d[2] * -4 + d[4], odd = d[1] * -4 + d[3], near = d[4] - d[2], far = d[3] - d[1];
    return {d[0] * 4 + (d[2] * -5 + d[4]), even + odd, even - odd, far * 2 + near, far * -2 + near,
            d[1] * 4 + (d[3] * -5 + d[5])};
  }
  const Expr near_even = d[2] * -2 + d[4], near_odd = d[1] * -2 + d[3];
  const Expr far_even = times(d[2], -0.5) + d[4], far_odd = times(d[1], -0.5) + d[3];
  return {d[0] + (times(d[2], -2.5) + d[4]), times(near_even, root) + near_odd, times(near_even, -root) + near_odd,
          times(far_odd, root) + far_even,   times(far_odd, -root) + far_even,  d[1] + (times(d[3], -2.5) + d[5])};
}

Line transform_output(const Line& products) {
  const Line& m = products;
  if (m.size() == 4) return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
  const Expr sum1 = m[1] + m[2], gap1 = m[1] - m[2], sum2 = m[3] + m[4], gap2 = m[3] - m[4];
  if (!is_float(m[0].dtype()))
    return {m[0] + sum1 + sum2, gap2 * 2 + gap1, sum2 * 4 + sum1, m[5] * 2 + (gap2 * 8 + gap1)};
  return {times(sum1, root) + (times(sum2, 0.5) + m[0]), times(gap2, 1 / root) + gap1, times(sum1, 1 / root) + sum2,
          times(gap1, 0.5) + (times(gap2, root) + m[5])};
}

/// The gain is 4 or 576. A wrapped multiple of 9 is divided by multiplying with the inverse of 9 modulo 2^32.
Expr without_gain(const Expr& value, int64_t side) {
  if (is_float(value.dtype())) return value;
  return side == 2 ? apply(Op::shift_right, {value, 2}) : apply(Op::shift_right, {value * 954437177, 6});
}

}  // namespace convmill::winograd
