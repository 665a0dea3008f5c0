#include "targets/cortex_m/scaler.h"

#include <algorithm>

#include "ir/simplify.h"
#include "targets/cortex_m/kernels/scale.h"

namespace convmill::cortex_m {

using namespace ir;

Scaler::Scaler(KernelBuilder& builder, const Machine& machine, Scaling scaling, int64_t block, int64_t parts,
               std::string name)
    : builder_{builder},
      isa_{machine.isa},
      loop_bytes_{machine.loop_bytes},
      scaling_{std::move(scaling)},
      block_{block},
      parts_{parts},
      name_{std::move(name)} {}

int64_t Scaler::bytes() const { return 4 * parts_ * Scale{isa_, scaling_, 1, block_, 0}.pitch(); }

Expr Scaler::scaled(const Expr& sum, const Expr& channel) const {
  const auto table = [&](const std::string& name, DType dtype, const auto& of) {
    std::vector<int64_t> values;
    for (const Scaling::Channel& each : scaling_.channels) values.push_back(wrap_to(dtype, of(each)));
    return builder_.look_up(name_ + name, dtype, values, channel);
  };
  const Expr total = sum + table("bias", sum.dtype(), [](const Scaling::Channel& each) { return each.bias; });
  const bool is_result = scaling_.dtype == DType::int32 && !scaling_.is_wide &&
                         std::ranges::all_of(scaling_.channels, &Multiplier::is_one, &Scaling::Channel::multiplier);
  const Expr value =
      is_result ? total
                : rescale_sum(total, [&](const std::string& name, DType dtype, int64_t (*part)(const Multiplier&)) {
                    return table(name, dtype, [&](const Scaling::Channel& each) { return part(each.multiplier); });
                  });
  const int32_t zero = scaling_.zero_point;
  return cast(scaling_.dtype, min(max(value, scaling_.limits.low - zero), scaling_.limits.high - zero) + zero);
}

Block Scaler::operator()(int64_t pixels, const Expr& block, int64_t channels, const Ref& out, int64_t out_pitch,
                         const std::function<Block(const Rows&, int64_t)>& write_sums) const {
  const Scale scale{isa_, scaling_, pixels, channels, out_pitch, loop_bytes_};
  return with_scratch(name_ + "sums", DType::int32, {parts_ * pixels, scale.pitch()}, [&](const Buffer& sums) {
    Block body;
    for (int64_t part = 0; part < parts_; ++part) append(body, write_sums({sums, part * pixels}, part));
    if (isa_ != Isa::dsp && parts_ == 1 && size_of(scaling_.dtype) <= 2 && scaling_.suits_kernels()) {
      const int64_t all = std::ssize(scaling_.channels);
      const Rows table = constant_rows(builder_, name_ + "scales", DType::int32, ceil_div(all, block_), [&](int64_t k) {
        return Scale{isa_, scaling_, 1, std::min(block_, all - k * block_), 0}.table(k * block_);
      });
      body.emplace_back(call(scale.kernel(), {Ref{sums, {0, 0}}, table.at(block, 0), out}));
      return body;
    }
    const Var p{"p"}, k{"k"};
    const DType type = scaling_.is_wide ? DType::int64 : DType::int32;
    Expr sum = cast(type, load({sums, {p, k}}));
    for (int64_t part = 1; part < parts_; ++part) sum = sum + cast(type, load({sums, {part * pixels + p, k}}));
    const Expr at = flat_offset(out, {}).to_expr({}) + p * out_pitch + k;
    const int64_t width = out.buffer->shape[1];
    append(body, nest({{p, k}}, {pixels, channels},
                      {Store{{out.buffer, {at / width, at % width}}, scaled(sum, block * block_ + k)}}));
    return body;
  });
}

}  // namespace convmill::cortex_m
