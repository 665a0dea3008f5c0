#include "lower/lower.h"

#include "graph/print.h"
#include "ir/simplify.h"
#include "lower/conv.h"
#include "lower/quantized.h"
#include "lower/reduce.h"
#include "lower/softmax.h"
#include "support/overloaded.h"

namespace convmill {
namespace {

using namespace ir;

/// Loops over the result, around the store that `make` gives for their indices.
Block each_element(const KernelBuilder& builder, const std::function<Store(const std::vector<Expr>&)>& make) {
  const Shape& shape = builder.result_type().shape;
  const std::vector<Var> vars = numbered("i", shape.size());
  return nest(vars, shape, {make(as_indices(vars))});
}

Block lower_copy(KernelBuilder& builder) {
  return each_element(builder, [&](const std::vector<Expr>& at) {
    return builder.store(at, load({builder.data(builder.result_type().shape), at}));
  });
}

Block lower_transpose(KernelBuilder& builder, const graph::Transpose& op) {
  return each_element(builder, [&](const std::vector<Expr>& at) {
    Ref source{builder.data(), at};
    for (size_t axis = 0; axis < at.size(); ++axis) source.indices[op.axes[axis]] = at[axis];
    return builder.store(at, load(source));
  });
}

Block lower_pad(KernelBuilder& builder, const graph::Pad& op) {
  return each_element(builder, [&](const std::vector<Expr>& at) {
    Ref source{builder.data()};
    std::vector<int> axes;
    for (int axis = 0; axis < std::ssize(at); ++axis) {
      source.indices.push_back(at[axis] - op.before[axis]);
      axes.push_back(axis);
    }
    return builder.store(at, load(source, axes, quantize(real(DType::float32, op.value), builder.result_type())));
  });
}

Block lower_chain(KernelBuilder& builder) {
  return each_element(builder, [&](const std::vector<Expr>& at) { return builder.store_elementwise(at); });
}

}  // namespace

Lowered lower(const graph::Graph& graph, const graph::Layer& layer, const LowerOptions& options) {
  KernelBuilder builder{graph, layer};
  const Overloaded lower_head{[&](const graph::Conv2d&) { return lower_conv(builder, options); },
                              [&](const graph::Pool2d& op) { return lower_pool(builder, op); },
                              [&](const graph::Mean& op) { return lower_mean(builder, op); },
                              [&](const graph::Softmax& op) { return lower_softmax(builder, op); },
                              [&](const graph::Reshape&) { return lower_copy(builder); },
                              [&](const graph::Transpose& op) { return lower_transpose(builder, op); },
                              [&](const graph::Pad& op) { return lower_pad(builder, op); },
                              [&](const graph::Binary&) { return lower_chain(builder); },
                              [&](const graph::Clamp&) { return lower_chain(builder); },
                              [&](const graph::Convert&) { return lower_chain(builder); }};
  Lowered lowered = builder.finish(simplify(std::visit(lower_head, layer.head().op)));
  lowered.kernel.name = graph::name_of(layer.head().op);
  return lowered;
}

}  // namespace convmill
