#include "graph/fixed_point.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

namespace convmill::graph {
namespace {

constexpr int64_t power(int bits) { return int64_t{1} << bits; }

/// a * b / 2^31, with ties rounded up.
int64_t high_product(int64_t a, int64_t b) { return (a * b + power(30)) >> 31; }

/// value / 2^bits, with ties rounded away from zero.
int64_t rounding_shift(int64_t value, int bits) {
  const int64_t size = (std::abs(value) + power(bits) / 2) >> bits;
  return value < 0 ? -size : size;
}

int64_t saturate32(int64_t value) { return std::clamp<int64_t>(value, INT32_MIN, INT32_MAX); }

int floor_log2(int64_t value) { return 63 - std::countl_zero(static_cast<uint64_t>(value)); }

/// exp(-1/4), exp(-1/2), and so on to exp(-16).
constexpr std::array<int64_t, 7> exp_factors{1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242};

/// exp(x) with 31 fraction bits, for x <= 0 with 26.
int64_t exponential(int64_t x) {
  if (x == 0) return INT32_MAX;
  // x is a part in [-1/4, 0), for which a series about -1/8 serves, less a whole number of quarters.
  const int64_t part = (x & (power(24) - 1)) - power(24);
  const int64_t quarters = (part - x) >> 24;

  constexpr int64_t third = 715827883, exp_of_minus_eighth = 1895147668;
  const int64_t t = part * 32 + power(28);
  const int64_t t2 = high_product(t, t), t3 = high_product(t2, t), t4 = high_product(t2, t2);
  const int64_t series = t + rounding_shift(high_product(rounding_shift(t4, 2) + t3, third) + t2, 1);
  int64_t result = exp_of_minus_eighth + high_product(exp_of_minus_eighth, series);

  for (size_t bit = 0; bit < exp_factors.size(); ++bit) {
    if ((quarters >> bit & 1) != 0) result = high_product(result, exp_factors[bit]);
  }
  return result;
}

/// 1 / (2 * half) for `half` in [1/2, 1), both with 31 fraction bits: three Newton steps from 48/17 - 32/17 * half.
int64_t reciprocal(int64_t half) {
  int64_t x = 1515870810 + high_product(half, -1010580540);
  for (int step = 0; step < 3; ++step) x += 4 * high_product(x, power(29) - high_product(half, x));
  return saturate32(2 * x);
}

/// 1 / sqrt(value), for a value below 2^31: five Newton steps from 1, with 28 fraction bits. It is 1 for a value of 0.
Multiplier inverse_root(int64_t value) {
  Multiplier result{0};
  result.significand = INT32_MAX;
  if (value <= 1) return result;
  int shift = 11;
  for (; value >= power(29); value /= 4) ++shift;
  for (; value < power(27); value *= 4) --shift;
  const int64_t half = rounding_shift(value / 2, 1);
  int64_t x = power(28);
  for (int step = 0; step < 5; ++step)
    x = 8 * (high_product(3 * power(27), x) - high_product(half, 64 * high_product(high_product(x, x), x)));
  constexpr int64_t root_of_half = 1518500250;
  result.significand = high_product(x, root_of_half) << std::max(-shift, 0);
  result.exponent = -std::max(shift, 0);
  return result;
}

/// A function with 15 fraction bits, as 512 straight pieces that each halve their error in the middle.
class Pieces {
 public:
  Pieces(double (*function)(double), double from, double to) {
    const auto at = [&](double knot) { return function(from + knot * (to - from) / 512) * 32768; };
    for (int k = 0; k <= 512; ++k) {
      const double start = std::round(at(k)), error = std::round((at(k + 1) + start) / 2) - std::round(at(k + 0.5));
      knots_[k] = std::llround(std::min(k < 512 ? start - std::round(error / 2) : start, 32767.0));
    }
  }

  /// The value at x / 65536 of the way, with x limited to 16 bits.
  int64_t operator()(int64_t x) const {
    x = std::clamp<int64_t>(x, 0, UINT16_MAX);
    return knots_[x / 128] + (((knots_[x / 128 + 1] - knots_[x / 128]) * (x % 128) + 64) >> 7);
  }

 private:
  std::array<int64_t, 513> knots_{};
};

/// a * b / 2^15, with ties rounded up.
int64_t high_product16(int64_t a, int64_t b) { return (a * b + power(14)) >> 15; }

int64_t saturate16(int64_t value) { return std::clamp<int64_t>(value, INT16_MIN, INT16_MAX); }

/// exp(-size / 2^bits) in 16-bit arithmetic, for a positive size, by the steps of `exponential`.
int64_t exponential16(int64_t size, int bits) {
  const int64_t quarter = power(bits - 2), quarters = (size - 1) / quarter;
  const int64_t t = (quarters * quarter - size) * power(15 - bits) + power(12);
  const int64_t t2 = high_product16(t, t), t3 = high_product16(t2, t), t4 = high_product16(t2, t2);
  const int64_t series = t + rounding_shift(high_product16(rounding_shift(t4, 2) + t3, 10923) + t2, 1);
  int64_t result = saturate16(28918 + high_product16(28918, series));
  for (size_t bit = 0; bit < exp_factors.size(); ++bit) {
    if ((quarters >> bit & 1) != 0) result = high_product16(result, rounding_shift(exp_factors[bit], 16));
  }
  return quarters >= 128 ? 0 : result;
}

/// 2 / (1 + x) with 13 fraction bits, for x in [0, 1) with 15, by the steps of `reciprocal`.
int64_t twice_reciprocal16(int64_t x) {
  const int64_t half = x / 2 + power(14);
  int64_t result = 23130 + high_product16(half, -15420);
  for (int step = 0; step < 3; ++step) result += 4 * high_product16(result, power(13) - high_product16(half, result));
  return result;
}

}  // namespace

Multiplier::Multiplier(double real) {
  significand = std::llround(std::ldexp(std::frexp(real, &exponent), 31));
  if (significand == power(31)) {
    significand /= 2;
    ++exponent;
  }
  if (exponent < -31) significand = exponent = 0;
}

int64_t Multiplier::rescale(int64_t value) const {
  const auto shifted = static_cast<int32_t>(value << std::max(exponent, 0));
  return rounding_shift(high_product(shifted, significand), std::max(-exponent, 0));
}

int64_t Multiplier::rescale_wide(int64_t value) const {
  const uint64_t leading = std::min<int64_t>((significand + power(15)) >> 16, INT16_MAX);
  const int bits = 15 - exponent;
  return static_cast<int32_t>(static_cast<int64_t>(value * leading + power(bits - 1)) >> bits);
}

Multiplier Multiplier::divided_by(int64_t count) const {
  const int bits = std::min(floor_log2(count), 31 + exponent);
  Multiplier result = *this;
  result.significand = (significand << bits) / count;
  result.exponent -= bits;
  return result;
}

int64_t fixed_point_quotient(int64_t a, int64_t b, const Multiplier& scale) {
  if (b < 0) return fixed_point_quotient(-a, -b, scale);
  if (a == 0 || b == 0) return a * power(16);
  int headroom = 0;
  for (; saturate32(2 * a) == 2 * a; a *= 2) ++headroom;
  const int top = floor_log2(b);
  const int64_t quotient = high_product(high_product(a, reciprocal(b << (30 - top))), scale.significand);
  return rounding_shift(quotient, std::clamp(headroom + top - scale.exponent, 0, 32));
}

std::vector<int64_t> fixed_point_normalized(std::vector<int64_t> row, bool is_unsigned) {
  Multiplier inverse = inverse_root(std::inner_product(row.begin(), row.end(), row.begin(), int64_t{0}));
  if (!is_unsigned) inverse.exponent += 7;
  for (int64_t& value : row) value = inverse.rescale(is_unsigned ? 128 * value : value);
  return row;
}

int64_t fixed_point_inverse_root(int64_t value, Multiplier scale) {
  constexpr int bits = 20;
  Multiplier inverse = inverse_root(value);
  inverse.exponent += bits;
  scale.exponent = std::clamp(scale.exponent - bits, -32, 0);
  return scale.rescale(inverse.rescale(1));
}

std::vector<int64_t> fixed_point_softmax(const std::vector<int64_t>& row, double step, int bits) {
  const Multiplier to_exponent{std::min<double>(std::ldexp(step, 26), INT32_MAX)};
  const int64_t radius = (31 * power(26)) >> to_exponent.exponent;
  const int64_t largest = std::ranges::max(row);

  std::vector<int64_t> shares;
  int64_t sum = 0;  // With 19 fraction bits.
  for (const int64_t value : row) {
    shares.push_back(largest - value > radius ? 0 : exponential(to_exponent.rescale(value - largest)));
    sum = saturate32(sum + rounding_shift(shares.back(), 12));
  }
  const int top = floor_log2(sum);
  const int64_t inverse = reciprocal(sum << (30 - top));
  for (int64_t& share : shares) share = rounding_shift(high_product(inverse, share), top + 12 - bits);
  return shares;
}

std::vector<int64_t> fixed_point_softmax16(const std::vector<int64_t>& row, double step) {
  static const Pieces exponential{[](double x) { return std::exp(x); }, -10, 0};
  static const Pieces reciprocal{[](double x) { return 1 / x; }, 1, 2};
  const Multiplier to_exponent{static_cast<float>(step) / (10.0 / 65535)};
  const int64_t largest = std::ranges::max(row);

  std::vector<int64_t> shares;
  int64_t sum = 0;
  for (const int64_t value : row) sum += shares.emplace_back(exponential(65535 + to_exponent.rescale(value - largest)));
  const int top = floor_log2(sum);
  const int64_t inverse = reciprocal(rounding_shift(sum << (30 - top), 14) - 65536);
  for (int64_t& share : shares) share = rounding_shift(share * inverse, top);
  return shares;
}

int64_t fixed_point_logistic(int64_t value, int integer_bits) {
  if (value == 0) return power(14);
  const int64_t upper = saturate16(2 * twice_reciprocal16(exponential16(std::abs(value), 15 - integer_bits)));
  return value > 0 ? upper : INT16_MAX - upper;
}

int64_t fixed_point_tanh(int64_t value, int integer_bits) {
  if (value == 0) return 0;
  const int64_t size =
      saturate16(4 * (twice_reciprocal16(exponential16(std::abs(value), 14 - integer_bits)) - power(13)));
  return value > 0 ? size : -size;
}

}  // namespace convmill::graph
