#include "lower/float_rescale.h"

#include "lower/quantized.h"

namespace convmill {

using namespace ir;

Block lower_float_rescale(KernelBuilder& builder, const graph::FloatRescale& op) {
  const DType type = op.arithmetic;
  const Buffer multipliers =
      builder.constant("multipliers", Array::of(type, {std::ssize(op.multipliers)}, op.multipliers));
  return builder.each_element([&](const std::vector<Expr>& at) {
    const auto channel = [&](size_t count) { return count == 1 ? Expr{0} : at[op.axis]; };
    const Expr zero = builder.look_up("zeros", DType::int32, op.data_zeros, channel(op.data_zeros.size()));
    const Expr centred = cast(type, load({builder.data(), at})) - cast(type, zero);
    const Expr product = centred * load({multipliers, {channel(op.multipliers.size())}});
    // The limits keep the cast in range, and keep a C compiler from fusing the product with the sum.
    const Expr value = min(max(product, real(type, -0x1p33)), real(type, 0x1p33)) + real(type, op.result_zero);
    const Expr half = real(type, 0.5), raised = value + half, whole = cast(DType::int64, raised);
    const Expr rounded = op.ties == graph::Rescale::Ties::up
                             ? whole - cast(DType::int64, less(raised, cast(type, whole)))
                             : select(less(value, 0), cast(DType::int64, value - half), whole);
    return builder.store(at, saturate(rounded, builder.result_type().dtype));
  });
}

}  // namespace convmill
