#include "targets/cortex_m/kernels/dsp_finish.h"

#include <algorithm>
#include <bit>

namespace convmill::cortex_m {
namespace {

using namespace ir;
using Form = DspFinish::Form;

constexpr int raised_bits = 8;

/// The range to which SSAT or USAT limits a result: the limits themselves if either can.
Interval saturation_of(const DspFinish& finish) {
  const auto [low, high] = finish.limits;
  const bool is_direct =
      high > 0 && std::has_single_bit(static_cast<uint64_t>(high + 1)) && (low == 0 || low == -high - 1);
  return is_direct ? finish.limits : Interval::of(finish.dtype);
}

/// The largest shift that leaves a channel's multiplier within 31 bits, and its offset too when the sum is raised.
int longest_shift(const Scaling& scaling, const Scaling::Channel& channel) {
  return std::min(static_cast<int>(channel.multiplier.shift_after()) - 1, scaling.is_wide ? 30 : 14);
}

std::optional<std::vector<int64_t>> constants_of(const DspFinish& finish, const Scaling& scaling,
                                                 const Scaling::Channel& channel, bool is_raised) {
  const int64_t gain = is_raised ? 1 << raised_bits : 1;
  if (finish.form != Form::general) {
    const int shift =
        (finish.form == Form::line ? finish.shift : longest_shift(scaling, channel)) + (is_raised ? raised_bits : 0);
    const std::optional<Line> line = fit_line(scaling, channel, gain, shift);
    if (!line) return {};
    return std::vector<int64_t>{gain * channel.bias + line->nudge, line->multiplier, line->offset, shift};
  }
  const int64_t shift = channel.multiplier.shift_after();
  const int64_t offset = (2 * scaling.zero_point + 1) * (int64_t{1} << (shift - 1));
  const int64_t size = std::max(-channel.sums.low, channel.sums.high) + 1;
  if (scaling.is_wide || gain * size > INT32_MAX || size + std::abs(offset) > INT32_MAX) return {};
  return std::vector<int64_t>{gain * channel.bias, 2 * channel.multiplier.fraction - (int64_t{1} << 32), offset, shift};
}

}  // namespace

int64_t DspFinish::code_bytes() const {
  const Interval range = saturation_of(*this);
  return 4 * (form == Form::general ? 6 : words()) + (limits.low > range.low ? 10 : 0) +
         (limits.high < range.high ? 10 : 0);
}

void DspFinish::emit(LoadRuns& code, const std::string& sum, bool is_raised,
                     const std::vector<std::string>& constants) const {
  if (is_raised && (form == Form::sums || form == Form::general)) code.line("asr {0}, {0}, #{1}", sum, raised_bits);
  if (form == Form::sums) return;
  if (form == Form::general) {
    code.line("smmlar {0}, {0}, {1}, {0}", sum, constants[0]);
    code.line("add {0}, {0}, {0}, asr #31", sum);
    code.line("add {0}, {0}, {1}", sum, constants[1]);
  } else {
    code.line("smmla {0}, {0}, {1}, {2}", sum, constants[0], constants[1]);
  }
  if (form != Form::line) code.line("asr {0}, {0}, {1}", sum, constants[2]);
  const int bits = form == Form::line ? shift + (is_raised ? raised_bits : 0) : 0;
  const Interval range = saturation_of(*this);
  code.line("{0}sat {1}, #{2}, {1}{3}", range.low < 0 ? 's' : 'u', sum,
            std::bit_width(static_cast<uint64_t>(range.high - range.low)),
            bits > 0 ? fmt::format(", asr #{}", bits) : "");
  for (const auto& [bound, beyond] : {std::pair{limits.low, "lt"}, {limits.high, "gt"}}) {
    if (bound == (beyond[0] == 'l' ? range.low : range.high)) continue;
    code.line("cmp {}, #{}", sum, bound);
    code.line("it {}", beyond);
    code.line("{}{} {}, #{}", bound < 0 ? "mvn" : "mov", beyond, sum, bound < 0 ? ~bound : bound);
  }
}

Expr DspFinish::meaning(const Expr& sum, const Expr& is_raised, const std::function<Expr(int)>& constant) const {
  const auto down = [](const Expr& value, const Expr& bits) { return apply(Op::shift_right, {value, bits}); };
  const auto high_word = [&](const Expr& value, int64_t rounding) {
    const Expr product = cast(DType::int64, value) * cast(DType::int64, constant(0));
    return cast(DType::int32, down(product + integer(DType::int64, rounding), 32));
  };
  Expr lowered = down(sum, is_raised * raised_bits);
  if (form == Form::sums) return lowered;
  Expr value = high_word(sum, 0);
  if (form == Form::general) {
    value = lowered + high_word(lowered, int64_t{1} << 31);
    value = value + down(value, 31);
  }
  const Expr bits = form == Form::line ? shift + is_raised * raised_bits
                                       : min(cast(DType::int32, cast(DType::uint8, constant(2))), 31);
  return cast(dtype, min(max(down(value + constant(1), bits), limits.low), limits.high));
}

std::optional<FinishPlan> FinishPlan::of(const Scaling& scaling, const std::function<bool(int64_t)>& is_raised) {
  FinishPlan plan{{Form::line, scaling.dtype, scaling.limits, 14}};
  const Interval range = saturation_of(plan.finish);
  const auto is_immediate = [](int64_t bound, int64_t given) { return bound == given || std::abs(bound) < 256; };
  if (!scaling.suits_kernels() || !is_immediate(scaling.limits.low, range.low) ||
      !is_immediate(scaling.limits.high, range.high))
    return {};
  for (const Scaling::Channel& channel : scaling.channels)
    if (!channel.sums.is_point()) plan.finish.shift = std::min(plan.finish.shift, longest_shift(scaling, channel));
  for (const Form form : {Form::line, Form::shifted, Form::general}) {
    plan.finish.form = form;
    plan.channels.clear();
    for (const Scaling::Channel& channel : scaling.channels) {
      auto numbers = constants_of(plan.finish, scaling, channel, is_raised(std::ssize(plan.channels)));
      if (!numbers) break;
      numbers->resize(1 + plan.finish.words());
      plan.channels.push_back(std::move(*numbers));
    }
    if (plan.channels.size() == scaling.channels.size()) return plan;
  }
  return {};
}

}  // namespace convmill::cortex_m
