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

/// `scale` times a / b, for integers of up to 16 bits. Where b is 0, any a but 0 gives more than such a type holds.
int64_t fixed_point_quotient(int64_t a, int64_t b, const Multiplier& scale);

/// A row over its Euclidean length, in units of 1/128. TFLite rounds in other places for unsigned data.
std::vector<int64_t> fixed_point_normalized(std::vector<int64_t> row, bool is_unsigned);

/// `scale` over the square root of a positive integer of up to 8 bits.
int64_t fixed_point_inverse_root(int64_t value, Multiplier scale);

/// The softmax of integers that are `step` apart as real numbers, in units of 2^-`bits`.
std::vector<int64_t> fixed_point_softmax(const std::vector<int64_t>& row, double step, int bits);
/// The same for int16 data, in units of 1/32768.
std::vector<int64_t> fixed_point_softmax16(const std::vector<int64_t>& row, double step);

/// These take int16 with so many bits before the point, and give units of 1/32768.
int64_t fixed_point_logistic(int64_t value, int integer_bits);
int64_t fixed_point_tanh(int64_t value, int integer_bits);

}  // namespace convmill::graph
