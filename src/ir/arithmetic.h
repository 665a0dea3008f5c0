#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/expr.h"
#include "support/error.h"

/// What each operation computes. The interpreter and the simplifier both use these.
namespace convmill::ir {

/// The result before it is wrapped to its type. A unary operation ignores `b`.
inline int64_t compute(Op op, int64_t a, int64_t b) {
  const auto wrapping = [](int64_t value) { return static_cast<uint64_t>(value); };
  const auto within = [&](int64_t low, int64_t high) {
    if (b < low || b > high) throw InternalError{"'{}' by {}", info_of(op).spelling, b};
    return b;
  };
  switch (op) {
    case Op::add: return static_cast<int64_t>(wrapping(a) + wrapping(b));
    case Op::subtract: return static_cast<int64_t>(wrapping(a) - wrapping(b));
    case Op::multiply: return static_cast<int64_t>(wrapping(a) * wrapping(b));
    case Op::divide: return floor_div(a, within(1, INT64_MAX));
    case Op::remainder: return a % within(1, INT64_MAX) + (a % b < 0 ? b : 0);
    case Op::min: return std::min(a, b);
    case Op::max: return std::max(a, b);
    case Op::less: return a < b ? 1 : 0;
    case Op::less_equal: return a <= b ? 1 : 0;
    case Op::logical_and: return a & b;
    case Op::exclusive_or: return a ^ b;
    case Op::shift_left: return a << within(0, 63);
    case Op::shift_right: return a >> within(0, 63);
    case Op::multiply_high: return (a * b + (int64_t{1} << 30)) >> 31;
    case Op::multiply_upper: return a * b >> 32;
    case Op::round_shift: return (a < 0 ? -1 : 1) * ((std::abs(a) + (int64_t{1} << within(0, 31) >> 1)) >> b);
    case Op::leading_zeros: return std::countl_zero(static_cast<uint32_t>(a));
    default: throw InternalError{"'{}' of integers", info_of(op).spelling};
  }
}

/// The result before it is rounded to its type.
inline double compute(Op op, double a, double b) {
  switch (op) {
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return a * b;
    case Op::divide: return a / b;
    case Op::min: return a < b || std::isnan(a) ? a : b;
    case Op::max: return a > b || std::isnan(a) ? a : b;
    case Op::less: return a < b ? 1 : 0;
    case Op::less_equal: return a <= b ? 1 : 0;
    case Op::exp: return std::exp(a);
    case Op::log: return std::log(a);
    case Op::sqrt: return std::sqrt(a);
    case Op::tanh: return std::tanh(a);
    case Op::erf: return std::erf(a);
    case Op::sin: return std::sin(a);
    case Op::cos: return std::cos(a);
    case Op::atan: return std::atan(a);
    case Op::pow: return std::pow(a, b);
    case Op::round: return std::round(a);
    case Op::floor: return std::floor(a);
    case Op::rint: return std::rint(a);
    default: throw InternalError{"'{}' of floats", info_of(op).spelling};
  }
}

}  // namespace convmill::ir
