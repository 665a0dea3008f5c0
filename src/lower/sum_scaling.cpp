#include "lower/sum_scaling.h"

#include <algorithm>
#include <cmath>

#include "graph/ranges.h"
#include "ir/arithmetic.h"
#include "ir/simplify.h"
#include "lower/conv.h"
#include "lower/elementwise.h"

namespace convmill {
namespace {

using ir::Interval;
using Wide = __int128_t;

/// The least sum whose result is at least `level`, which the channel's largest sum reaches.
int64_t step_to(const SumScaling& scaling, const SumScaling::Channel& channel, int64_t level) {
  const double ratio = std::ldexp(channel.multiplier.fraction, channel.multiplier.exponent - 31);
  const double estimate = (static_cast<double>(level - scaling.zero_point) - 0.5) / ratio;
  auto sum = static_cast<int64_t>(std::clamp<double>(estimate, channel.sums.low, channel.sums.high));
  while (scaling.result(channel, sum) < level) ++sum;
  while (sum > channel.sums.low && scaling.result(channel, sum - 1) >= level) --sum;
  return sum;
}

bool stays_in_range(const FittedLine& line, Interval sums, int64_t gain) {
  const Interval word = Interval::of(DType::int32);
  const Interval raised{gain * sums.low + line.nudge, gain * sums.high + line.nudge};
  return word.contains(raised) && word.contains({line.offset, line.offset}) &&
         word.contains(
             {(raised.low * line.multiplier >> 32) + line.offset, (raised.high * line.multiplier >> 32) + line.offset});
}

/// The line with this multiplier whose intercept, nudge * multiplier + offset * 2^32, lies in [low, high).
std::optional<FittedLine> with_intercept(int64_t multiplier, Wide low, Wide high) {
  constexpr int64_t most_nudge = 1 << 20;
  const auto width = static_cast<int64_t>(std::min<Wide>(high - low, Wide{1} << 32));
  for (int64_t nudge = 0; width > 0 && nudge < most_nudge; ++nudge) {
    const auto past = static_cast<uint32_t>(nudge * multiplier - static_cast<uint32_t>(low));
    if (past < width)
      return FittedLine{nudge, multiplier, static_cast<int64_t>((low + past - nudge * multiplier) >> 32)};
  }
  return {};
}

}  // namespace

Interval limits_of(const graph::Graph& graph, const graph::Layer& layer) {
  const DType dtype = graph.type(layer.head().output).dtype;
  if (layer.nodes.size() == 1 || !graph::is_any<graph::Clamp>(layer.nodes[1].op)) return Interval::of(dtype);
  const auto clamped = [&](int64_t value) {
    return as_integer(simplify(lower_elementwise(graph, layer.nodes[1], {ir::integer(dtype, value)}))).value();
  };
  return {clamped(lowest(dtype)), clamped(highest(dtype))};
}

SumScaling SumScaling::of(const graph::Graph& graph, const graph::Layer& layer, std::optional<int32_t> origin) {
  const graph::Node& conv = layer.head();
  const graph::TensorType &data = graph.type(conv.inputs[0]), &result = graph.type(conv.output);
  SumScaling scaling{.origin = origin.value_or(data.zero_point()),
                     .dtype = result.dtype,
                     .zero_point = result.zero_point(),
                     .limits = limits_of(graph, layer),
                     .is_wide = sum_type_of(graph, conv) == DType::int64};
  for (int64_t k = 0; k < result.shape[3]; ++k) {
    const int64_t bias = conv.inputs.size() > 2 ? graph.value(conv.inputs[2]).constant.value().integer(k) : 0;
    scaling.channels.push_back({.bias = bias, .multiplier = conv_multiplier(graph, conv, k), .sums = {bias, bias}});
  }
  const int64_t below = lowest(data.dtype) - data.zero_point(), above = highest(data.dtype) - data.zero_point();
  const int64_t distance = data.zero_point() - scaling.origin;
  for_each_weight(graph, conv, [&](int64_t k, int64_t, int64_t weight) {
    Channel& channel = scaling.channels[k];
    channel.bias -= distance * weight;
    channel.sums.low += std::min(weight * below, weight * above);
    channel.sums.high += std::max(weight * below, weight * above);
    channel.size += std::abs(weight);
    scaling.weights = {std::min(scaling.weights.low, weight), std::max(scaling.weights.high, weight)};
  });
  return scaling;
}

int64_t SumScaling::fraction(const Channel& channel) const {
  const int64_t whole = channel.multiplier.fraction;
  return is_wide ? std::min<int64_t>((whole + (1 << 15)) >> 16, INT16_MAX) << 16 : whole;
}

int64_t SumScaling::result(const Channel& channel, int64_t sum) const {
  const int64_t shift = channel.multiplier.shift_after();
  const int64_t scaled =
      is_wide ? ((sum * fraction(channel) >> (30 + shift)) + 1) >> 1
              : compute(ir::Op::round_shift, compute(ir::Op::multiply_high, sum, fraction(channel)), shift);
  return std::clamp(scaled + zero_point, limits.low, limits.high);
}

std::optional<int64_t> SumScaling::sole_result(const Channel& channel) const {
  if (size_of(dtype) > 2 || channel.multiplier.exponent > 0 || !Interval::of(DType::int32).contains(channel.sums))
    return {};
  const int64_t first = result(channel, channel.sums.low);
  return first == result(channel, channel.sums.high) ? std::optional{first} : std::nullopt;
}

bool SumScaling::products_fit_int32() const {
  return std::ranges::max(channels, {}, &Channel::size).size <= INT32_MAX / -INT16_MIN;
}

std::optional<FittedLine> fit_line(const SumScaling& scaling, const SumScaling::Channel& channel, int64_t gain,
                                   int shift) {
  const auto checked = [&](const std::optional<FittedLine>& line) {
    return line && stays_in_range(*line, channel.sums, gain) ? line : std::nullopt;
  };
  const int64_t first = scaling.result(channel, channel.sums.low), last = scaling.result(channel, channel.sums.high);
  if (first == last) return checked(FittedLine{0, 0, first * (int64_t{1} << shift)});
  const double exact = std::ldexp(scaling.fraction(channel), channel.multiplier.exponent + shift + 1) / gain;
  if (exact > INT32_MAX || exact < 1) return {};
  if (scaling.is_wide) {
    // The reference is a line itself.
    if (shift == 0 || exact != std::floor(exact)) return {};
    return checked(FittedLine{0, static_cast<int64_t>(exact), int64_t{1} << (shift - 1)});
  }
  if (size_of(scaling.dtype) > 1) return {};

  std::vector<int64_t> steps;
  for (int64_t level = first + 1; level <= last; ++level) steps.push_back(step_to(scaling, channel, level));
  for (const int64_t tweak : {0, 1, -1, 2, -2}) {
    const int64_t multiplier = std::clamp<int64_t>(std::llround(exact) + tweak, 1, INT32_MAX);
    // The intercept at which the line reaches `level` at `sum`.
    const auto intercept = [&](int64_t level, int64_t sum) {
      return level * (Wide{1} << (32 + shift)) - Wide{sum} * gain * multiplier;
    };
    Wide low = intercept(last, channel.sums.high), high = intercept(first + 1, channel.sums.low);
    if (first > scaling.limits.low) low = std::max(low, intercept(first, channel.sums.low));
    if (last < scaling.limits.high) high = std::min(high, intercept(last + 1, channel.sums.high));
    for (int64_t k = 0; k < std::ssize(steps); ++k) {
      low = std::max(low, intercept(first + 1 + k, steps[k]));
      high = std::min(high, intercept(first + 1 + k, steps[k] - 1));
    }
    if (const auto line = low < high ? checked(with_intercept(multiplier, low, high)) : std::nullopt) return line;
  }
  return {};
}

}  // namespace convmill
