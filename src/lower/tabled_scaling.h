#pragma once

#include <array>
#include <functional>

#include "lower/sum_scaling.h"

/// Exact scalings, activation included, for micro-kernels that keep a few numbers for each channel in their tables.
namespace convmill {

/// The steps from a sum of products, which starts at zero, to the stored result. Each form first has
/// `t = sum * gain + start`: a kernel may hold some sums several times too large.
struct ScalingForm {
  enum class Kind : uint8_t {
    line,   ///< (multiply_upper(t, multiplier) + offset) >> shift
    twice,  ///< With h = t / 2^shift * multiplier / 2^32, rounded: h * divider / 2^32, rounded, + offset
  };
  enum Number : uint8_t { gain, start, multiplier, offset, shift, divider, numbers };

  Kind kind = Kind::line;
  DType dtype = DType::int8;
  ir::Interval limits{INT8_MIN, INT8_MAX};
  /// For `twice`: whether h is rounded down instead, and whether it loses 1 where it is negative.
  bool truncates = false, lowers_negatives = false;
  /// For `twice`: whether the last addition has only 32 bits.
  bool wraps = false;
  /// For `twice`: if not 0, h is then shifted down by so many bits and limited to 16.
  int narrows_by = 0;

  /// `number` may give any type of integer.
  ir::Expr result(const ir::Expr& sum, const std::function<ir::Expr(Number)>& number) const;
};

struct TabledScaling {
  using Numbers = std::array<int64_t, ScalingForm::numbers>;
  /// The logarithm of each channel's gain.
  using Gains = std::function<int(int64_t)>;

  ScalingForm form;
  std::vector<Numbers> channels;
  /// 0 for a channel whose result never varies, and whose weights are to be zeros; otherwise 1.
  Array is_live;

  /// Each gives nothing unless it is exact for every sum that a channel can have. A line may have to shift all
  /// channels alike, but for their gains.
  static std::optional<TabledScaling> as_line(const SumScaling& given, const Gains& gains, bool has_one_shift);
  /// The kernel's dividers are at most 2^31, and multiples of `grain`; or, if that is 0, powers of two.
  static std::optional<TabledScaling> rounding_twice(const SumScaling& given, const Gains& gains, int64_t grain);
  /// The same with the second rounding in 16 bits, for bytes whose multipliers are within a factor of 64 or so.
  static std::optional<TabledScaling> rounding_in_halves(const SumScaling& given);
};

}  // namespace convmill
