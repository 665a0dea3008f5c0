#pragma once

#include <optional>
#include <vector>

#include "graph/layers.h"
#include "ir/bounds.h"
#include "lower/quantized.h"

/// What the weights prove about a quantised convolution's sums, for every target.
namespace convmill {

/// How the reference turns each output channel's sum into a stored result.
struct SumScaling {
  struct Channel {
    /// What is to be added to the sum of the products with `data - origin`.
    int64_t bias = 0;
    Multiplier multiplier;
    /// Every value that the sum can have, with that.
    ir::Interval sums{0, 0};
    /// The sum of the weights' magnitudes.
    int64_t size = 0;
  };

  std::vector<Channel> channels;
  /// What is taken from the data before it is multiplied.
  int32_t origin = 0;
  DType dtype = DType::int8;
  int32_t zero_point = 0;
  /// Those of the result's type, or of the Clamp that follows the convolution in its layer.
  ir::Interval limits{0, 0};
  /// Whether sums have 64 bits, and are scaled by the leading 16 of the multiplier with one rounding.
  bool is_wide = false;
  /// Of the weights, less their zero points. It covers 0.
  ir::Interval weights{0, 0};

  /// For a layer whose head has constant weights. The origin is the data's zero point, unless another is given.
  static SumScaling of(const graph::Graph& graph, const graph::Layer& layer, std::optional<int32_t> origin = {});

  /// For a sum within 32 bits.
  int64_t result(const Channel& channel, int64_t sum) const;
  /// The channel's one result, if it has only one. Training leaves such channels, with a huge bias and a tiny scale.
  std::optional<int64_t> sole_result(const Channel& channel) const;
  /// Whether it matters that the reference rounds negative ties downwards. It does not after a ReLU.
  bool has_negative_ties() const { return !is_wide && limits.low < zero_point; }
  /// The channel's multiplier in Q31, as the reference uses it.
  int64_t fraction(const Channel& channel) const;
  /// Whether no int16 data can take a sum of products, without its bias, beyond 32 bits.
  bool products_fit_int32() const;
};

/// The range of the results of a layer's head: that of their type, or of the Clamp that follows it.
ir::Interval limits_of(const graph::Graph& graph, const graph::Layer& layer);

/// With v = gain * sum + nudge, the result is `((v * multiplier >> 32) + offset) >> shift`, within the limits.
struct FittedLine {
  int64_t nudge, multiplier, offset;
};

/// A line that gives the reference's result for every sum that the channel can have, with no overflow, if one is found.
/// The reference is a staircase, so it is enough that each of its steps lies in the same place.
std::optional<FittedLine> fit_line(const SumScaling& scaling, const SumScaling::Channel& channel, int64_t gain,
                                   int shift);

}  // namespace convmill
