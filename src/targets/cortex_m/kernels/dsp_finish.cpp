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
  const auto [low, high] = finish.scaling.limits;
  const bool is_direct =
      high > 0 && std::has_single_bit(static_cast<uint64_t>(high + 1)) && (low == 0 || low == -high - 1);
  return is_direct ? finish.scaling.limits : Interval::of(finish.dtype());
}

}  // namespace

std::optional<std::pair<DspFinish, TabledScaling>> DspFinish::of(const SumScaling& scaling,
                                                                 const std::function<bool(int64_t)>& is_raised) {
  const auto gains = [&](int64_t k) { return is_raised(k) ? raised_bits : 0; };
  for (const Form form : {Form::line, Form::shifted, Form::general}) {
    std::optional<TabledScaling> tabled = form == Form::general
                                              ? TabledScaling::rounding_twice(scaling, gains, 1)
                                              : TabledScaling::as_line(scaling, gains, form == Form::line);
    if (!tabled) continue;
    tabled->form.wraps = true;
    const auto shift = static_cast<int>(form == Form::line ? tabled->channels[0][ScalingForm::shift] : 0);
    return std::pair{DspFinish{form, tabled->form, shift}, *tabled};
  }
  return {};
}

void DspFinish::add_constants(const Matrix& numbers, int64_t k, std::vector<int64_t>& table) const {
  if (form == Form::sums) return;
  // Where `general` multiplies by 2^32 less than it should, it adds the sum once more.
  table.insert(table.end(), {numbers(k, ScalingForm::multiplier), numbers(k, ScalingForm::offset)});
  if (form == Form::shifted) table.push_back(numbers(k, ScalingForm::shift));
  if (form == Form::general) table.push_back(-numbers(k, ScalingForm::divider));
}

int64_t DspFinish::code_bytes() const {
  if (form == Form::sums) return 0;
  const Interval range = saturation_of(*this);
  return 4 * (form == Form::general ? (scaling.lowers_negatives ? 5 : 4) : words()) +
         (scaling.limits.low > range.low ? 10 : 0) + (scaling.limits.high < range.high ? 10 : 0);
}

void DspFinish::emit(LoadRuns& code, const std::string& sum, bool is_raised,
                     const std::vector<std::string>& constants) const {
  if (form == Form::sums) return;
  if (form == Form::general) {
    if (is_raised) code.line("asr {0}, {0}, #{1}", sum, raised_bits);
    code.line("smmla{2} {0}, {0}, {1}, {0}", sum, constants[0], scaling.truncates ? "" : "r");
    if (scaling.lowers_negatives) code.line("add {0}, {0}, {0}, asr #31", sum);
    code.line("smmlsr {0}, {0}, {1}, {2}", sum, constants[2], constants[1]);
  } else {
    code.line("smmla {0}, {0}, {1}, {2}", sum, constants[0], constants[1]);
  }
  if (form == Form::shifted) code.line("asr {0}, {0}, {1}", sum, constants[2]);
  const int bits = form == Form::line ? shift + (is_raised ? raised_bits : 0) : 0;
  const Interval range = saturation_of(*this);
  code.line("{0}sat {1}, #{2}, {1}{3}", range.low < 0 ? 's' : 'u', sum,
            std::bit_width(static_cast<uint64_t>(range.high - range.low)),
            bits > 0 ? fmt::format(", asr #{}", bits) : "");
  for (const auto& [bound, beyond] : {std::pair{scaling.limits.low, "lt"}, {scaling.limits.high, "gt"}}) {
    if (bound == (beyond[0] == 'l' ? range.low : range.high)) continue;
    code.line("cmp {}, #{}", sum, bound);
    code.line("it {}", beyond);
    code.line("{}{} {}, #{}", bound < 0 ? "mvn" : "mov", beyond, sum, bound < 0 ? ~bound : bound);
  }
}

Block DspFinish::meaning(const Ref& out, std::span<const Var> loops, const Shape& extents, const Expr& product,
                         const Expr& is_raised, const std::function<Expr(int)>& word) const {
  if (form == Form::sums) return summed_in(out, word(0), loops, extents, product);
  const auto number = [&](ScalingForm::Number which) -> Expr {
    switch (which) {
      case ScalingForm::gain: return is_raised * ((1 << raised_bits) - 1) + 1;
      case ScalingForm::start: return word(0);
      case ScalingForm::multiplier:
        return form == Form::general ? cast(DType::int64, word(1)) + integer(DType::int64, int64_t{1} << 32) : word(1);
      case ScalingForm::offset: return word(2);
      case ScalingForm::shift:
        return form == Form::shifted ? min(cast(DType::int32, cast(DType::uint8, word(3))), 31)
                                     : is_raised * raised_bits + shift;
      default: return 0 - cast(DType::int64, word(3));
    }
  };
  const Ref sum = scalar("sum", DType::int32);
  return with_sum(sum, 0, nest(loops, extents, {Reduce{Op::add, sum, product}}),
                  Store{out, scaling.result(load(sum), number)});
}

}  // namespace convmill::cortex_m
