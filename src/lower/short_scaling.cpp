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
std::optional<UpperForm> upper_form(const Multiplier& by, int64_t zero_point, Interval sums) {
  const Interval room = Interval::of(DType::int32);
  if (by.exponent > 28 || !room.contains(sums)) return {};
  const int64_t factor = by.factor_before(), places = by.shift_after();
  if (!room.contains({sums.low * factor, sums.high * factor})) return {};
  const auto scaled = [&](int64_t sum) {
    return compute(Op::round_shift, compute(Op::multiply_high, sum * factor, by.fraction), places);
  };
  // A channel that training left dead has a huge bias and a tiny multiplier.
  if (const int64_t stored = scaled(sums.low) + zero_point; stored == scaled(sums.high) + zero_point)
    return room.contains({stored, stored}) ? std::optional{UpperForm{0, 0, stored, stored, 0}} : std::nullopt;

  const int64_t half = int64_t{1} << places >> 1, offset = 1 + 2 * half + zero_point * (int64_t{2} << places);
  const UpperForm form{4 * factor, by.fraction, offset, offset - (places > 0 ? 2 : 0), places + 1};
  const Interval raised{sums.low * form.factor, sums.high * form.factor};
  const int64_t largest = std::max(-raised.low, raised.high) / 2 + std::abs(offset) + 3;
  return room.contains(raised) && largest <= room.high && form.shift < 32 ? std::optional{form} : std::nullopt;
}

std::optional<Expr> scaled_by_upper_half(KernelBuilder& builder, const Expr& sum, const Expr& k) {
  const graph::Node& conv = builder.layer.head();
  const graph::Element& result = builder.result_type();
  std::vector<UpperForm> forms;
  for (const Interval sums : bounds_of_sums(builder.graph, conv)) {
    const auto form = upper_form(conv_multiplier(builder.graph, conv, std::ssize(forms)), result.zero_point(), sums);
    if (!form) return {};
    forms.push_back(*form);
  }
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

}  // namespace

std::optional<Expr> scaled_shortly(KernelBuilder& builder, const Expr& sum, const Expr& k, ShortScaling form) {
  if (form == ShortScaling::none || sum.dtype() != DType::int32 || size_of(builder.result_type().dtype) > 2 ||
      !has_constant_weights(builder.graph, builder.layer.head()))
    return {};
  return scaled_by_upper_half(builder, sum, k);
}

}  // namespace convmill
