#pragma once

#include <optional>
#include <vector>

#include "ir/bounds.h"
#include "lower/quantized.h"

namespace convmill::cortex_m {

/// How the reference turns each channel's sum into a stored result, activation included.
struct Scaling {
  struct Channel {
    /// What is yet to be added to the sum that a micro-kernel forms.
    int64_t bias;
    Multiplier multiplier;
    /// Every value that the sum can have, with that.
    ir::Interval sums;
  };

  std::vector<Channel> channels;
  DType dtype;
  int32_t zero_point;
  ir::Interval limits;
  /// Whether sums have 64 bits, and are scaled by the leading 16 of the multiplier with one rounding.
  bool is_wide = false;

  /// For a sum within 32 bits.
  int64_t result(const Channel& channel, int64_t sum) const;
  /// Whether all sums fit 32 bits and all multipliers are under a half, as every micro-kernel needs.
  bool suits_kernels() const;
  /// Whether it matters that the reference rounds negative ties downwards. It does not after a ReLU.
  bool has_negative_ties() const { return !is_wide && limits.low < zero_point; }
  /// The channel's multiplier in Q31, as the reference uses it.
  int64_t fraction(const Channel& channel) const;
};

/// With v = gain * sum + nudge, the result is `((v * multiplier >> 32) + offset) >> shift`, within the limits.
struct Line {
  int64_t nudge, multiplier, offset;
};

/// A line that gives the reference's result for every sum that the channel can have, with no overflow, if one is found.
/// The reference is a staircase, so it is enough that each of its steps lies in the same place.
std::optional<Line> fit_line(const Scaling& scaling, const Scaling::Channel& channel, int64_t gain, int shift);

}  // namespace convmill::cortex_m
