#include "lower/short_scaling.h"

#include <algorithm>

#include "graph/ranges.h"
#include "ir/arithmetic.h"
#include "ir/bounds.h"
#include "lower/conv.h"

namespace convmill {
namespace {

using namespace ir;

/// For each output channel, an interval that holds every sum with its bias.
std::vector<Interval> bounds_of_sums(const graph::Graph& graph, const graph::Node& conv) {
  const graph::Element& data = graph.type(conv.inputs[0]);
  std::vector<Interval> sums(graph.type(conv.output).shape[3], {0, 0});
  for (int64_t k = 0; conv.inputs.size() > 2 && k < std::ssize(sums); ++k)
    sums[k].low = sums[k].high = graph.value(conv.inputs[2]).constant.value().integer(k);
  const int64_t below = lowest(data.dtype) - data.zero_point(), above = highest(data.dtype) - data.zero_point();
  for_each_weight(graph, conv, [&](int64_t k, int64_t, int64_t weight) {
    sums[k].low += std::min(weight * below, weight * above);
    sums[k].high += std::max(weight * below, weight * above);
  });
  return sums;
}

/// (multiply_upper(sum * factor, fraction) + offset) >> shift, where a negative sum has an offset of its own.
struct UpperForm {
  int64_t factor, fraction, offset, negative_offset, shift;
};

/// Four times the sum leaves in the upper half one bit more than `multiply_high` keeps. Both roundings, and the zero
/// point, are then one offset. Ties go away from zero in the second, which takes 1 off what is negative before it.
/// With a larger factor, it shifts by at least `least_shift`.
std::optional<UpperForm> upper_form(const Multiplier& by, int64_t zero_point, Interval sums, int64_t least_shift) {
  const Interval room = Interval::of(DType::int32);
  if (by.exponent > 28 || !room.contains(sums)) return {};
  const int64_t factor = by.factor_before(), places = by.shift_after();
  if (!room.contains({sums.low * factor, sums.high * factor})) return {};
  const auto scaled = [&](int64_t sum) {
    return compute(Op::round_shift, compute(Op::multiply_high, sum * factor, by.fraction), places);
  };
  // A channel that training left dead has a huge bias and a tiny multiplier.
  if (const int64_t stored = (scaled(sums.low) + zero_point) << least_shift; scaled(sums.low) == scaled(sums.high))
    return room.contains({stored, stored}) ? std::optional{UpperForm{0, 0, stored, stored, least_shift}} : std::nullopt;

  const int64_t half = int64_t{1} << places >> 1, offset = 1 + 2 * half + zero_point * (int64_t{2} << places);
  const int64_t more = std::max<int64_t>(least_shift - places - 1, 0);
  const UpperForm form{4 * factor << more, by.fraction, offset << more, (offset - (places > 0 ? 2 : 0)) << more,
                       places + 1 + more};
  if (form.factor > room.high) return {};
  const Interval raised{sums.low * form.factor, sums.high * form.factor};
  const int64_t largest = std::max(-raised.low, raised.high) / 2 + std::abs(form.offset) + (int64_t{3} << more);
  return room.contains(raised) && largest <= room.high && form.shift < 32 ? std::optional{form} : std::nullopt;
}

std::optional<Expr> scaled_by_upper_half(KernelBuilder& builder, const Expr& sum, const Expr& k, bool has_one_shift) {
  const graph::Node& conv = builder.layer.head();
  const graph::Element& result = builder.result_type();
  const std::vector<Interval> bounds = bounds_of_sums(builder.graph, conv);
  const auto forms_for = [&](int64_t least_shift) {
    std::vector<UpperForm> all;
    for (const Interval sums : bounds) {
      const auto form =
          upper_form(conv_multiplier(builder.graph, conv, std::ssize(all)), result.zero_point(), sums, least_shift);
      if (!form) return std::vector<UpperForm>{};
      all.push_back(*form);
    }
    return all;
  };
  std::vector<UpperForm> forms = forms_for(0);
  if (forms.empty()) return {};
  if (has_one_shift)
    if (auto even = forms_for(std::ranges::max(forms, {}, &UpperForm::shift).shift); !even.empty())
      forms = std::move(even);
  const auto table = [&](const std::string& name, int64_t UpperForm::* part) {
    std::vector<int64_t> values(forms.size());
    std::ranges::transform(forms, values.begin(), part);
    return builder.look_up(name, DType::int32, values, k);
  };
  const Expr raised = sum * table("factor", &UpperForm::factor);
  const Expr upper = apply(Op::multiply_upper, {raised, table("multiplier", &UpperForm::fraction)});
  Expr offset = table("offset", &UpperForm::offset);
  // Otherwise, as under a ReLU, whatever is negative saturates.
  if (result.zero_point() > lowest(result.dtype))
    offset = select(less(sum, 0), table("negative_offset", &UpperForm::negative_offset), offset);
  return saturate(apply(Op::shift_right, {upper + offset, table("shift", &UpperForm::shift)}), result.dtype);
}

/// Whether nothing that follows the convolution in its layer changes a stored value.
bool ends_with_scaling(const KernelBuilder& builder) {
  const graph::Element& type = builder.result_type();
  return std::ranges::all_of(std::span{builder.layer.nodes}.subspan(1), [&](const graph::Node& node) {
    const auto* range = std::get_if<graph::Clamp>(&node.op);
    const auto stored = [&](float value) { return quantize(real(DType::float32, value), type); };
    return range != nullptr && is_constant(stored(range->low), static_cast<double>(lowest(type.dtype))) &&
           is_constant(stored(range->high), static_cast<double>(highest(type.dtype)));
  });
}

/// Ties that go up suit whatever is positive, and under a ReLU all else saturates. Elsewhere what is negative first
/// loses 1, which is right only if it is then shifted.
std::optional<Expr> scaled_by_rounding_shift(KernelBuilder& builder, const Expr& sum, const Expr& k) {
  const graph::Node& conv = builder.layer.head();
  const graph::Element& result = builder.result_type();
  const bool keeps_negatives = result.zero_point() > lowest(result.dtype);
  std::vector<int64_t> factors, fractions;
  std::vector<double> lefts;
  int64_t largest = 0;
  for (const Interval sums : bounds_of_sums(builder.graph, conv)) {
    const Multiplier by = conv_multiplier(builder.graph, conv, std::ssize(factors));
    const int64_t size = std::max(-sums.low, sums.high);
    if (size > INT32_MAX / by.factor_before() || (keeps_negatives && by.shift_after() == 0 && by.fraction != 0))
      return {};
    largest = std::max(largest, (size * by.factor_before() >> by.shift_after()) + 1);
    factors.push_back(by.factor_before());
    fractions.push_back(by.fraction);
    lefts.push_back(static_cast<double>(-by.shift_after()));
  }
  if (largest > INT32_MAX / 2) return {};
  Expr value = multiply_high(sum * builder.look_up("factor", DType::int32, factors, k),
                             builder.look_up("multiplier", DType::int32, fractions, k));
  if (keeps_negatives) value = value + apply(Op::shift_right, {value, 31});
  // The shifts stay a table even if they are all equal, or the rounding would be folded out of recognition.
  value = shift_rounding_up(
      value, load({builder.constant("shift", Array::of(DType::int32, {std::ssize(lefts)}, lefts)), {k}}));
  if (!ends_with_scaling(builder)) return repack(value, result);
  // The zero point is quicker to add in 16 bits.
  if (largest <= INT16_MAX && size_of(result.dtype) == 1) value = cast(DType::int32, cast(DType::int16, value));
  return saturate(value + result.zero_point(), result.dtype);
}

}  // namespace

Expr shift_rounding_up(const Expr& value, const Expr& left) {
  const Expr places = 0 - left,
             halves = apply(Op::shift_right, {cast(DType::int64, value) * 2, cast(DType::int64, places)});
  return apply(Op::shift_right, {value, places}) + cast(DType::int32, halves % 2);
}

std::optional<Expr> scaled_shortly(KernelBuilder& builder, const Expr& sum, const Expr& k, ShortScaling form) {
  if (form == ShortScaling::none || sum.dtype() != DType::int32 || size_of(builder.result_type().dtype) > 2 ||
      !has_constant_weights(builder.graph, builder.layer.head()))
    return {};
  if (form == ShortScaling::rounding_shift) return scaled_by_rounding_shift(builder, sum, k);
  return scaled_by_upper_half(builder, sum, k, form == ShortScaling::upper_half_one_shift);
}

}  // namespace convmill
