#include "lower/tabled_scaling.h"

#include <algorithm>

namespace convmill {
namespace {

using namespace ir;
using Channel = SumScaling::Channel;
using Numbers = TabledScaling::Numbers;

/// A plan with no numbers yet, if all sums fit 32 bits and all multipliers are under a half. A channel with one result
/// gets it from a small bias and a tame scale.
std::optional<TabledScaling> tamed(SumScaling& scaling, ScalingForm::Kind kind) {
  constexpr int64_t tame_ratio = 8;
  TabledScaling plan{.form = {.kind = kind, .dtype = scaling.dtype, .limits = scaling.limits},
                     .is_live = {DType::int8, {std::ssize(scaling.channels)}}};
  if (size_of(scaling.dtype) > 2) return {};
  for (Channel& channel : scaling.channels) {
    const std::optional<int64_t> sole = scaling.sole_result(channel);
    const int64_t sum = tame_ratio * (sole.value_or(0) - scaling.zero_point);
    if (sole) channel = {.bias = sum, .multiplier = Multiplier::of(1.0 / tame_ratio), .sums = {sum, sum}};
    if (!Interval::of(DType::int32).contains(channel.sums) || channel.multiplier.exponent >= 0) return {};
    plan.is_live.set_integer(&channel - scaling.channels.data(), sole ? 0 : 1);
  }
  return plan;
}

/// The largest shift that leaves a line's multiplier within 31 bits, and its offset too under a gain of 256.
int longest_shift(const SumScaling& scaling, const Channel& channel) {
  return std::min(static_cast<int>(channel.multiplier.shift_after()) - 1, scaling.is_wide ? 30 : 14);
}

}  // namespace

Expr ScalingForm::result(const Expr& sum, const std::function<Expr(Number)>& number) const {
  const auto word = [&](Number which) { return cast(DType::int32, number(which)); };
  const auto down = [](const Expr& value, const Expr& bits) { return apply(Op::shift_right, {value, bits}); };
  const auto limited = [&](const Expr& value) { return cast(dtype, min(max(value, limits.low), limits.high)); };
  const Expr total = sum * word(gain) + word(start);
  if (kind == Kind::line)
    return limited(down(apply(Op::multiply_upper, {total, word(multiplier)}) + word(offset), word(shift)));

  const auto upper = [&](const Expr& value, Number by, bool rounds) {
    const Expr product = cast(DType::int64, value) * cast(DType::int64, number(by));
    return down(rounds ? product + integer(DType::int64, int64_t{1} << 31) : product, 32);
  };
  Expr high = cast(DType::int32, upper(down(total, word(shift)), multiplier, !truncates));
  if (lowers_negatives) high = high + down(high, 31);
  if (narrows_by > 0) high = min(max(down(high, narrows_by), INT16_MIN), INT16_MAX);
  const DType last = wraps ? DType::int32 : DType::int64;
  return limited(cast(last, upper(high, divider, true)) + cast(last, number(offset)));
}

std::optional<TabledScaling> TabledScaling::as_line(const SumScaling& given, const Gains& gains, bool has_one_shift) {
  SumScaling scaling = given;
  std::optional<TabledScaling> plan = tamed(scaling, ScalingForm::Kind::line);
  if (!plan) return {};
  int shared = 14;
  for (const Channel& channel : scaling.channels)
    if (!channel.sums.is_point()) shared = std::min(shared, longest_shift(scaling, channel));
  for (const Channel& channel : scaling.channels) {
    const int bits = gains(std::ssize(plan->channels));
    const int shift = (has_one_shift ? shared : longest_shift(scaling, channel)) + bits;
    const int64_t gain = int64_t{1} << bits;
    const std::optional<FittedLine> line = fit_line(scaling, channel, gain, shift);
    if (!line) return {};
    plan->channels.push_back({gain, gain * channel.bias + line->nudge, line->multiplier, line->offset, shift, 0});
  }
  return plan;
}

/// A divider a little over a power of two takes ties away from zero, as the reference does, and moves nothing else,
/// provided that the results are small. Otherwise what is negative first loses 1.
std::optional<TabledScaling> TabledScaling::rounding_twice(const SumScaling& given, const Gains& gains, int64_t grain) {
  SumScaling scaling = given;
  std::optional<TabledScaling> plan = tamed(scaling, ScalingForm::Kind::twice);
  if (!plan) return {};
  const int64_t reach = std::max(scaling.zero_point - scaling.limits.low, scaling.limits.high - scaling.zero_point) + 1;
  const auto can_nudge = [&](const Channel& channel) {
    const int64_t places = channel.multiplier.shift_after();
    return grain > 0 && places > 1 && (reach << places) * grain < int64_t{1} << (32 - places);
  };
  plan->form.truncates = scaling.is_wide;
  plan->form.lowers_negatives = scaling.has_negative_ties() && !std::ranges::all_of(scaling.channels, can_nudge);
  const int64_t nudge = scaling.has_negative_ties() && !plan->form.lowers_negatives ? grain : 0;
  for (const Channel& channel : scaling.channels) {
    const int bits = gains(std::ssize(plan->channels));
    const int64_t gain = int64_t{1} << bits, divider = (int64_t{1} << (32 - channel.multiplier.shift_after())) + nudge;
    if (gain * (std::max(-channel.sums.low, channel.sums.high) + 1) > INT32_MAX) return {};
    plan->channels.push_back(
        {gain, gain * channel.bias, 2 * scaling.fraction(channel), scaling.zero_point, bits, divider});
  }
  return plan;
}

/// Bits below the one that decides a rounding upwards take no part in it.
std::optional<TabledScaling> TabledScaling::rounding_in_halves(const SumScaling& given) {
  constexpr int64_t most_places = 7;
  SumScaling scaling = given;
  std::optional<TabledScaling> plan = tamed(scaling, ScalingForm::Kind::twice);
  if (!plan || scaling.has_negative_ties() || size_of(scaling.dtype) > 1 || scaling.is_wide) return {};
  int64_t first = 15;
  for (const Channel& channel : scaling.channels)
    if (!channel.sums.is_point()) first = std::min(first, channel.multiplier.shift_after() - 1);
  if (first == 0) return {};
  plan->form.narrows_by = static_cast<int>(first);
  for (Channel channel : scaling.channels) {
    if (channel.sums.is_point())
      channel = {.bias = (scaling.result(channel, channel.sums.low) - scaling.zero_point) * (4 << first),
                 .multiplier = {1 << 30, static_cast<int>(-1 - first)}};
    const int64_t places = channel.multiplier.shift_after() - first;
    if (places > most_places) return {};
    plan->channels.push_back(
        {1, channel.bias, 2 * channel.multiplier.fraction, scaling.zero_point, 0, int64_t{1} << (32 - places)});
  }
  return plan;
}

}  // namespace convmill
