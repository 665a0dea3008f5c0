#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <cmath>
#include <random>

#include "graph/fixed_point.h"
#include "ir/interpret.h"
#include "targets/cortex_m/kernels/dsp_finish.h"

namespace convmill::cortex_m {
namespace {

SumScaling scaling_of(const std::vector<double>& ratios, int32_t zero_point, ir::Interval limits, ir::Interval sums) {
  SumScaling scaling{.zero_point = zero_point, .limits = limits};
  for (const double ratio : ratios) scaling.channels.push_back({0, convmill::Multiplier::of(ratio), sums});
  return scaling;
}

RC_GTEST_PROP(Lines, EqualTheReferenceAtEverySumInRange, (unsigned seed)) {
  std::mt19937 random{seed};
  const auto between = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  const double ratio = std::ldexp(between(1 << 20, 1 << 21), -21 - between(1, 8));
  const int zero = between(-128, 20), shift = between(0, -convmill::Multiplier::of(ratio).exponent),
            gain = seed % 2 == 0 ? 1 : 256;
  const ir::Interval limits{seed % 3 == 0 ? -128 : zero, between(zero, 127)};
  const int low = between(-20000, 500);
  const SumScaling scaling = scaling_of({ratio}, zero, limits, {low, low + between(0, 40000)});
  const std::optional<FittedLine> line = fit_line(scaling, scaling.channels[0], gain, shift + (gain > 1 ? 7 : 0));
  RC_PRE(line.has_value());
  const graph::Multiplier reference{ratio};
  int64_t wrong = 0;
  for (int64_t sum = low; sum <= scaling.channels[0].sums.high; ++sum) {
    const int64_t got =
        (((gain * sum + line->nudge) * line->multiplier >> 32) + line->offset) >> (shift + (gain > 1 ? 7 : 0));
    wrong +=
        std::clamp(got, limits.low, limits.high) != std::clamp(reference.rescale(sum) + zero, limits.low, limits.high)
            ? 1
            : 0;
  }
  RC_ASSERT(wrong == 0);
}

RC_GTEST_PROP(Roundings, EqualTheReferenceAroundEveryStep, (unsigned seed)) {
  std::mt19937 random{seed};
  const auto between = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  const auto any_ratio = [&] { return std::ldexp(between(1 << 20, (1 << 21) - 1), -21 - between(1, 13)); };
  const std::vector ratios{any_ratio(), any_ratio()};
  const int zero = between(-128, 20);
  const ir::Interval limits{seed % 2 == 0 ? -128 : zero, between(zero + 1, 127)};
  const SumScaling scaling = scaling_of(ratios, zero, limits, {-8'000'000, 8'000'000});
  const auto tabled = seed % 4 == 1
                          ? TabledScaling::rounding_in_halves(scaling)
                          : TabledScaling::rounding_twice(scaling, [](int64_t k) { return 8 * k; }, between(0, 2));
  RC_PRE(tabled.has_value());
  const size_t k = between(0, 1);
  Array sums{DType::int32, {600, 5}}, got{DType::int8, {sums.size()}}, expected{DType::int8, {sums.size()}};
  for (int64_t at = 0; at < sums.size(); ++at) {
    const int64_t step = at / 5 - 300;
    sums.set_integer(at, std::llround((static_cast<double>(step) + 0.5) / ratios[k]) + at % 5 - 2);
    const int64_t result = graph::Multiplier{ratios[k]}.rescale(sums.integer(at)) + zero;
    expected.set_integer(at, std::clamp(result, limits.low, limits.high));
  }
  const ir::Var at{"at"};
  const ir::Expr result =
      tabled->form.result(ir::load({ir::make_constant("sums", sums.reshaped(got.shape())), {at}}),
                          [&](auto which) { return ir::integer(DType::int64, tabled->channels[k].at(which)); });
  ir::interpret(
      {ir::For{at, got.size(), {ir::Store{{ir::make_buffer("got", DType::int8, got.shape()), {at}}, result}}}},
      {{"got", got}});
  RC_ASSERT(got == expected);
}

DspFinish::Form form_of(const SumScaling& scaling) {
  const auto chosen = DspFinish::of(scaling, [](int64_t k) { return k % 2 == 1; });
  return chosen ? chosen->first.form : DspFinish::Form::sums;
}

TEST(Finish, IsTheShortestFormThatIsExact) {
  const ir::Interval bytes{-128, 127}, sums{-3'000'000, 3'000'000};
  EXPECT_EQ(form_of(scaling_of({0.00313, 0.00171}, -128, bytes, sums)), DspFinish::Form::line);
  // With one shift for both, the smaller multiplier would keep too few bits.
  EXPECT_EQ(form_of(scaling_of({0.0000813, 0.313}, -128, bytes, sums)), DspFinish::Form::shifted);
  // Negative ties round the other way, which bends the staircase.
  EXPECT_EQ(form_of(scaling_of({0.00313, 0.00171}, 0, bytes, sums)), DspFinish::Form::general);
  EXPECT_EQ(form_of(scaling_of({0.00313, 1.71}, -128, bytes, sums)), DspFinish::Form::sums);
  // 256 times this sum would overflow.
  EXPECT_EQ(form_of(scaling_of({0.00313, 0.00171}, -128, bytes, {0, 1 << 23})), DspFinish::Form::sums);
}

}  // namespace
}  // namespace convmill::cortex_m
