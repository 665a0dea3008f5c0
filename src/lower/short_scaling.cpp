#include "lower/short_scaling.h"

#include <algorithm>
#include <bit>

#include "ir/arithmetic.h"
#include "ir/bounds.h"
#include "ir/walk.h"
#include "lower/conv.h"
#include "lower/sum_scaling.h"

namespace convmill {
namespace {

using namespace ir;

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
  const graph::Element& result = builder.result_type();
  const SumScaling scaling = SumScaling::of(builder.graph, builder.layer);
  const auto forms_for = [&](int64_t least_shift) {
    std::vector<UpperForm> all;
    for (const SumScaling::Channel& channel : scaling.channels) {
      const auto form = upper_form(channel.multiplier, result.zero_point(), channel.sums, least_shift);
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
  const graph::Element& result = builder.result_type();
  const bool keeps_negatives = result.zero_point() > lowest(result.dtype);
  std::vector<int64_t> factors, fractions;
  std::vector<double> lefts;
  int64_t largest = 0;
  for (const SumScaling::Channel& channel : SumScaling::of(builder.graph, builder.layer).channels) {
    const Multiplier& by = channel.multiplier;
    const int64_t size = std::max(-channel.sums.low, channel.sums.high);
    if (size > INT32_MAX / by.factor_before() || (keeps_negatives && by.shift_after() == 0 && by.fraction != 0))
      return {};
    largest = std::max(largest, (size * by.factor_before() >> by.shift_after()) + 1);
    factors.push_back(by.factor_before());
    fractions.push_back(by.fraction);
    lefts.push_back(static_cast<double>(-by.shift_after()));
  }
  if (largest > INT32_MAX / 2) return {};
  const Expr factor = builder.look_up("factor", DType::int32, factors, k);
  Expr value = multiply_high(sum * factor, builder.look_up("multiplier", DType::int32, fractions, k));
  if (keeps_negatives) value = value + apply(Op::shift_right, {value, 31});
  // The shifts stay a table even if they are all equal, or the rounding would be folded out of recognition.
  value = shift_rounding_up(
      value, load({builder.constant("shift", Array::of(DType::int32, {std::ssize(lefts)}, lefts)), {k}}));
  if (!ends_with_scaling(builder)) return repack(value, result);
  // The zero point is quicker to add in 16 bits.
  if (largest <= INT16_MAX && size_of(result.dtype) == 1) value = cast(DType::int32, cast(DType::int16, value));
  return saturate(value + result.zero_point(), result.dtype);
}

/// (value * factor + offset) >> shift, if some such line in 32 bits gives the same for each of a few values.
std::optional<Expr> as_short_line(const Expr& value, Interval range, int64_t fraction, int64_t places) {
  constexpr int64_t most_values = 1024;
  if (range.high - range.low >= most_values || range.is_point()) return {};
  const auto scaled = [&](int64_t at) {
    return compute(Op::round_shift, compute(Op::multiply_high, at, fraction), places);
  };
  const auto size = static_cast<uint64_t>(std::max(-scaled(range.low), scaled(range.high)) + 2);
  const int64_t shift = 31 - static_cast<int64_t>(std::bit_width(size));
  for (const int64_t nudge : {0, 1, -1, 2, -2}) {
    const int64_t factor = (fraction >> (31 + places - shift)) + nudge, step = int64_t{1} << shift;
    Interval offsets{0, step - 1};
    for (int64_t at = range.low; at <= range.high; ++at) {
      const int64_t least = scaled(at) * step - at * factor;
      offsets = {std::max(offsets.low, least), std::min(offsets.high, least + step - 1)};
    }
    if (offsets.low <= offsets.high) return apply(Op::shift_right, {value * factor + offsets.low, shift});
  }
  return {};
}

/// `round_shift(multiply_high(value, fraction), places)` in fewer steps, if the value's range allows that.
std::optional<Expr> rescaled_shortly(const Expr& value, int64_t fraction, int64_t places, Multiplies multiplies) {
  const auto down = [](const Expr& each, int64_t bits) { return apply(Op::shift_right, {each, bits}); };
  const Interval range = Scope{}.bounds(value);
  const int64_t size = std::max(-range.low, range.high) + 1, half = int64_t{1} << places >> 1;
  if (fraction <= 0 || places > 30) return {};
  if (multiplies == Multiplies::rounded_halves) {
    // A multiplier a little over a power of two takes ties away from zero.
    if (places == 0 || size >= int64_t{1} << (31 - places)) return {};
    return multiply_high(multiply_high(value, fraction), (int64_t{1} << (31 - places)) + 1);
  }
  if (const std::optional<Expr> line = as_short_line(value, range, fraction, places)) return line;
  // Where the product rounds to zero it makes no difference whose sign is taken.
  const Expr sign = places > 0 && range.low < 0 ? down(value, 31) : 0;
  if (multiplies == Multiplies::upper_halves) {
    const std::optional<UpperForm> form = upper_form({fraction, static_cast<int>(-places)}, 0, range, 0);
    if (!form) return {};
    const Expr raised = value * form->factor;
    const Expr upper = apply(Op::multiply_upper, {raised, form->fraction}) + form->offset;
    return down(is_constant(sign, 0) ? upper : down(raised, 31) * (form->offset - form->negative_offset) + upper,
                form->shift);
  }
  const int64_t low = wrap_to(DType::int16, fraction), high = (fraction - low) >> 16;
  if (size * (high + 1) + (1 << 14) > INT32_MAX || size * std::abs(low) > INT32_MAX) return {};
  return down(down(value * high + down(value * low, 16) + (1 << 14), 15) + sign + half, places);
}

/// `value + offset`, where a shift can take the offset into one that it has already.
Expr with_offset(const Expr& value, int64_t offset) {
  if (offset == 0) return value;
  const auto* shift = as_op(value, Op::shift_right);
  if (shift == nullptr || !as_integer(shift->args[1])) return value + offset;
  const int64_t more = offset * (int64_t{1} << *as_integer(shift->args[1]));
  const auto fits = [&](const Expr& part) {
    const Interval range = Scope{}.bounds(part);
    return Interval::of(DType::int32).contains({range.low + more, range.high + more});
  };
  const std::function<std::optional<Expr>(const Expr&)> joined = [&](const Expr& sum) -> std::optional<Expr> {
    if (!fits(sum)) return {};
    if (as_integer(sum)) return *as_integer(sum) + more;
    const auto last = as_op(sum, Op::add) != nullptr ? joined(children(sum)[1]) : std::nullopt;
    return last ? std::optional{children(sum)[0] + *last} : std::nullopt;
  };
  const std::optional<Expr> sum = joined(shift->args[0]);
  return sum ? apply(Op::shift_right, {*sum, shift->args[1]}) : value + offset;
}

/// Makes a run of constant offsets and limits into one of each. A core that `saturates` to the range of a type in one
/// step gets limits that are as far apart in that form.
Expr with_one_limit(const Expr& expr, bool saturates) {
  if (expr.dtype() != DType::int32) return expr;
  Expr value = expr;
  int64_t offset = 0;
  const Interval word = Interval::of(DType::int32);
  Interval limits = word;
  for (const Apply* node = nullptr; (node = value.as<Apply>()) != nullptr && node->args.size() == 2;) {
    const size_t other = as_integer(node->args[0]) && node->op != Op::subtract ? 0 : 1;
    const std::optional<int64_t> number = as_integer(node->args[other]);
    if (number && (node->op == Op::add || node->op == Op::subtract))
      offset += node->op == Op::add ? *number : -*number;
    else if (number && (node->op == Op::min || node->op == Op::max))
      (node->op == Op::min ? limits.high : limits.low) = std::clamp(*number + offset, limits.low, limits.high);
    else
      break;
    value = Expr{node->args[1 - other]};
  }
  const int64_t span = limits.high - limits.low + 1;
  const int64_t middle =
      saturates && limits.low != 0 && (span == 1 << 8 || span == 1 << 16) ? limits.low + span / 2 : 0;
  const Interval values = Scope{}.bounds(value);
  offset -= middle;
  if (!word.contains({offset, offset}) || !word.contains({values.low + offset, values.high + offset})) return expr;
  value = with_offset(value, offset);
  if (limits.low > word.low) value = max(value, limits.low - middle);
  if (limits.high < word.high) value = min(value, limits.high - middle);
  return middle != 0 ? value + middle : value;
}

Expr shortened(const Expr& expr, Multiplies multiplies) {
  const auto inside = [&](const Expr& child) { return shortened(child, multiplies); };
  if (!has_load(expr)) return expr;
  const auto* shift = as_op(expr, Op::round_shift);
  const auto* product = as_op(shift != nullptr ? shift->args[0] : expr, Op::multiply_high);
  const std::optional<int64_t> places = shift != nullptr ? as_integer(shift->args[1]) : 0;
  if (product != nullptr && places && as_integer(product->args[1])) {
    // The range is taken before anything inside changes, since short forms have wider bounds.
    const Expr& value = product->args[0];
    if (const auto shorter = rescaled_shortly(value, *as_integer(product->args[1]), *places, multiplies)) {
      const Expr changed = inside(value);
      const std::function<Expr(const Expr&)> put = [&](const Expr& node) {
        return node == value ? changed : map_children(node, put);
      };
      return put(*shorter);
    }
  }
  return with_one_limit(map_children(expr, inside), multiplies == Multiplies::upper_halves);
}

}  // namespace

Kernel with_short_scalings(Kernel kernel, Multiplies multiplies) {
  kernel.body = map_exprs(std::move(kernel.body), [&](const Expr& expr) {
    const auto is_scaling = [](const Expr& node) {
      return as_op(node, Op::min) != nullptr || as_op(node, Op::max) != nullptr ||
             as_op(node, Op::multiply_high) != nullptr;
    };
    return any_node(expr, is_scaling) ? shortened(expr, multiplies) : expr;
  });
  return kernel;
}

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
