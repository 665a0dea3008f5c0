#include "lower/lower.h"

#include "graph/print.h"
#include "ir/simplify.h"
#include "lower/check.h"
#include "lower/conv.h"
#include "lower/division.h"
#include "lower/float_rescale.h"
#include "lower/movement.h"
#include "lower/reduce.h"
#include "lower/selection.h"
#include "lower/sigmoid.h"
#include "lower/softmax.h"
#include "support/error.h"
#include "support/overloaded.h"

namespace convmill {
namespace {

using namespace ir;

Block lower_lookup(KernelBuilder& builder, const graph::Lookup& op) {
  return builder.each_element([&](const std::vector<Expr>& at) {
    const Expr index = cast(DType::int32, load({builder.data(), at})) - lowest(builder.input_type(0).dtype);
    return builder.store(at, builder.look_up("table", builder.result_type().dtype, op.table, index));
  });
}

Block lower_curve(KernelBuilder& builder, const graph::Curve& op) {
  std::vector<int64_t> starts, slopes;
  for (const auto* pieces : {&op.above, &op.below}) {
    for (const auto& [start, slope] : *pieces) {
      starts.push_back(start);
      slopes.push_back(slope);
    }
  }
  return builder.each_element([&](const std::vector<Expr>& at) {
    const Expr x = cast(DType::int32, load({builder.data(), at}));
    const Expr u = apply(Op::shift_right, {x * op.multiplier + op.offset, op.shift}), size = max(u, 0 - u);
    const Expr piece = min(size / (1 << op.bits), op.above.size() - 1) + select(less(u, 0), op.below.size(), 0);
    const Expr start = builder.look_up("starts", DType::int32, starts, piece);
    const Expr line = start + builder.look_up("slopes", DType::int32, slopes, piece) * (size % (1 << op.bits));
    return builder.store(at, cast(DType::int16, apply(Op::shift_right, {line, op.result_shift})));
  });
}

Block lower_chain(KernelBuilder& builder) {
  return builder.each_element([&](const std::vector<Expr>& at) { return builder.store_elementwise(at); });
}

Block lower_binary(KernelBuilder& builder, const graph::Binary& op) {
  const bool is_quotient = op.kind == graph::Binary::Kind::divide && builder.result_type().quantization;
  return is_quotient ? lower_quotient(builder) : lower_chain(builder);
}

Block not_flattened() { throw InternalError{"a loop was not flattened before lowering"}; }

}  // namespace

Lowered lower(const graph::Graph& graph, const graph::Layer& layer, const LowerOptions& options) {
  KernelBuilder builder{graph, layer};
  const Overloaded lower_head{[&](const graph::Conv2d&) { return lower_conv(builder, options); },
                              [&](const graph::Pool2d& op) { return lower_pool(builder, op); },
                              [&](const graph::Mean& op) { return lower_mean(builder, op); },
                              [&](const graph::Softmax& op) { return lower_softmax(builder, op); },
                              [&](const graph::Normalize&) { return lower_normalize(builder); },
                              [&](const graph::Reshape&) { return lower_copy(builder); },
                              [&](const graph::Transpose& op) { return lower_transpose(builder, op); },
                              [&](const graph::Pad& op) { return lower_pad(builder, op); },
                              [&](const graph::Gather& op) { return lower_gather(builder, op); },
                              [&](const graph::Sigmoid& op) { return lower_sigmoid(builder, op); },
                              [&](const graph::Unfold& op) { return lower_unfold(builder, op); },
                              [&](const graph::TopK& op) { return lower_top_k(builder, op); },
                              [&](const graph::Suppress& op) { return lower_suppress(builder, op); },
                              [&](const graph::Scatter& op) { return lower_scatter(builder, op); },
                              [&](const graph::Copy&) { return lower_copy(builder); },
                              [&](const graph::Assign&) { return lower_copy(builder); },
                              [&](const graph::Stack& op) { return lower_stack(builder, op); },
                              [&](const graph::Append& op) { return lower_append(builder, op); },
                              [&](const graph::Loop&) { return not_flattened(); },
                              [&](const graph::LoopResult&) { return not_flattened(); },
                              [&](const graph::Take&) { return lower_take(builder); },
                              [&](const graph::Check& op) { return lower_check(builder, op); },
                              [&](const graph::FloatRescale& op) { return lower_float_rescale(builder, op); },
                              [&](const graph::Concat& op) { return lower_concat(builder, op); },
                              [&](const graph::Bilinear& op) { return lower_bilinear(builder, op); },
                              [&](const graph::Reduction& op) { return lower_reduction(builder, op); },
                              [&](const graph::Lookup& op) { return lower_lookup(builder, op); },
                              [&](const graph::Curve& op) { return lower_curve(builder, op); },
                              [&](const graph::Rescale&) { return lower_chain(builder); },
                              [&](const graph::Compare&) { return lower_chain(builder); },
                              [&](const graph::Select&) { return lower_chain(builder); },
                              [&](const graph::Unary&) { return lower_chain(builder); },
                              [&](const graph::Cast&) { return lower_chain(builder); },
                              [&](const graph::Binary& op) { return lower_binary(builder, op); },
                              [&](const graph::Clamp&) { return lower_chain(builder); },
                              [&](const graph::Convert&) { return lower_chain(builder); }};
  Lowered lowered = builder.finish(simplify(std::visit(lower_head, layer.head().op)));
  lowered.kernel.name = graph::name_of(layer.head().op);
  return lowered;
}

}  // namespace convmill
