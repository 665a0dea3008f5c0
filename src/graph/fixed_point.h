#pragma once

#include <cstdint>
#include <vector>

/// The fixed-point steps of the reference evaluator, as docs/numerics.md defines them.
namespace convmill::graph {

/// The real number `significand` * 2^(`exponent` - 31).
struct Multiplier {
  /// The nearest with 31 significant bits, or zero for a number below 2^-32.
  explicit Multiplier(double real);

  /// Wraps `value` to 32 bits and multiplies it, rounding twice.
  int64_t rescale(int64_t value) const;
  /// Multiplies a 64-bit sum by the leading 16 bits of the significand, rounding once.
  int64_t rescale_wide(int64_t value) const;
  /// This multiplier over a positive count, rounded down.
  Multiplier divided_by(int64_t count) const;

  int64_t significand = 0;
  int exponent = 0;
};

/// The softmax of integers that are `step` apart as real numbers, in units of 1/256.
std::vector<int64_t> fixed_point_softmax(const std::vector<int64_t>& row, double step);
/// The same for int16, in units of 1/32768.
std::vector<int64_t> fixed_point_softmax16(const std::vector<int64_t>& row, double step);

}  // namespace convmill::graph
