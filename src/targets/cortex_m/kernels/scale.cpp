#include "targets/cortex_m/kernels/scale.h"

#include <array>
#include <bit>

namespace convmill::cortex_m {

using namespace ir;

std::optional<TabledScaling> Scale::numbers_for(Isa isa, const SumScaling& scaling) {
  if (isa == Isa::dsp) return {};
  if (auto narrow = isa == Isa::helium ? TabledScaling::rounding_in_halves(scaling) : std::nullopt) return narrow;
  return TabledScaling::rounding_twice(scaling, [](int64_t) { return 0; }, isa == Isa::helium ? 2 : 0);
}

std::vector<int64_t> Scale::table(const Matrix& numbers) const {
  std::vector<int64_t> words(table_words());
  for (int64_t k = 0; k < channels; ++k) {
    const int64_t divider = numbers(k, ScalingForm::divider);
    const std::array own{numbers(k, ScalingForm::start), numbers(k, ScalingForm::multiplier) / 2,
                         isa == Isa::helium ? divider / 2 : 32 - std::countr_zero(static_cast<uint64_t>(divider))};
    const int64_t first = k / group * group_words(), pair = k % group / 2;
    for (int64_t n = 0; n < (form.narrows_by > 0 ? 2 : 3); ++n)
      words[isa == Isa::helium ? first + n * group + k % 2 * 4 + pair : 3 * k + n] = own.at(n);
    if (form.narrows_by > 0) words[first + 2 * group + pair] |= divider >> 17 << (k % 2 * 16);
  }
  return words;
}

MicroKernel Scale::kernel() const { return isa == Isa::helium ? helium_scale(*this) : thumb_scale(*this); }

Instruction Scale::meaning(std::string name, const std::function<Expr(const Expr&, int)>& entry,
                           const std::function<Expr(const Expr&, const Expr&)>& divider) const {
  const int64_t room = room_for(isa, channels);
  const Operand sums = operand(Role::in, "sums", DType::int32, {pixels, room}).strided({pitch, 1});
  const Operand table = operand(Role::in, "table", DType::int32, {table_words()}).within({-INT32_MAX, INT32_MAX});
  const Operand out = operand(Role::out, "out", form.dtype, {pixels, channels}).strided({out_pitch, 1});
  const Var p{"p"}, k{"k"};
  const auto number = [&](ScalingForm::Number which) -> Expr {
    switch (which) {
      case ScalingForm::gain: return 1;
      case ScalingForm::start: return table(entry(k, 0));
      case ScalingForm::multiplier: return cast(DType::int64, table(entry(k, 1))) * 2;
      case ScalingForm::divider: return divider(table(entry(k, 2)), k);
      case ScalingForm::offset: return zero_point;
      default: return 0;
    }
  };
  return {.name = std::move(name),
          .operands = {sums, table, out},
          .meaning = nest({{p, k}}, {pixels, channels}, {Store{out.at(p, k), form.result(sums(p, k), number)}})};
}

}  // namespace convmill::cortex_m
