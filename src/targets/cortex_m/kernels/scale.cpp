#include "targets/cortex_m/kernels/scale.h"

namespace convmill::cortex_m {

using namespace ir;

std::vector<int64_t> Scale::table(int64_t first) const {
  std::vector<int64_t> words(3 * pitch());
  for (int64_t k = 0; k < channels; ++k) {
    const Scaling::Channel& channel = scaling.channels[first + k];
    const int64_t shift = channel.multiplier.shift_after();
    const std::array numbers{channel.bias, scaling.fraction(channel),
                             isa == Isa::helium ? int64_t{1} << (31 - shift) : shift};
    for (int64_t n = 0; n < 3; ++n)
      words[isa == Isa::helium ? (k / group * 3 + n) * group + k % 2 * 4 + k % group / 2 : 3 * k + n] = numbers.at(n);
  }
  return words;
}

MicroKernel Scale::kernel() const { return isa == Isa::helium ? helium_scale(*this) : thumb_scale(*this); }

Instruction Scale::meaning(std::string name, const std::function<Expr(const Expr&, int)>& entry,
                           const std::function<Expr(const Expr&, const Expr&)>& shifted) const {
  const Operand sums = operand(Role::in, "sums", DType::int32, {pixels, pitch()});
  const Operand table = operand(Role::in, "table", DType::int32, {3 * pitch()}).within({-INT32_MAX, INT32_MAX});
  const Operand out = operand(Role::out, "out", scaling.dtype, {pixels, channels}).strided({out_pitch, 1});
  const Var p{"p"}, k{"k"};
  const Expr sum = sums(p, k) + table(entry(k, 0)), multiplier = table(entry(k, 1));
  Expr value = multiply_high(sum, multiplier);
  if (scaling.is_wide)
    value = cast(DType::int32, apply(Op::shift_right, {cast(DType::int64, sum) * cast(DType::int64, multiplier), 31}));
  if (scaling.has_negative_ties()) value = value + apply(Op::shift_right, {value, 31});
  const Expr result = cast(DType::int64, shifted(value, table(entry(k, 2)))) + scaling.zero_point;
  return {.name = std::move(name),
          .operands = {sums, table, out},
          .meaning = nest(
              {{p, k}}, {pixels, channels},
              {Store{out.at(p, k), cast(scaling.dtype, min(max(result, scaling.limits.low), scaling.limits.high))}})};
}

}  // namespace convmill::cortex_m
