#include "targets/cortex_m/results.h"

#include "ir/walk.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

constexpr const char* kept_name = "kept";
const Var kept_pixel{"kept_pixel"}, kept_channel{"kept_channel"}, first_pixel{"first_pixel"};

}  // namespace

Results::Results(KernelBuilder& builder, const Machine& machine, const QuantizedConv& conv) : conv_{conv} {
  const ConvShape& shape = conv.shape;
  const Shape flat{shape.batch * shape.rows * shape.columns, conv.filters()};
  if (Addition::suits(machine.isa, builder.graph, conv.rest)) {
    addition_.emplace(builder, machine, conv.rest);
    other_input_ = conv.rest[0].inputs[0] == (conv.rest.data() - 1)->output ? 1 : 0;
    other_ = builder.parameter(conv.rest[0].inputs[other_input_], "in0", flat);
  } else if (!conv.rest.empty()) {
    const Expr p = first_pixel + kept_pixel;
    store_ =
        builder.store({p / shape.columns / shape.rows, p / shape.columns % shape.rows, p % shape.columns, kept_channel},
                      load({make_buffer(kept_name, conv.scaling.dtype, flat), {kept_pixel, kept_channel}}));
    return;
  }
  out_ = builder.parameter(builder.layer.output(), "out", flat);
}

int64_t Results::bytes(int64_t pixels) const {
  const int64_t count = conv_.rest.empty() ? 0 : pixels * conv_.filters();
  return count * size_of(conv_.scaling.dtype);
}

Block Results::operator()(const Expr& first, int64_t count, const std::function<Block(const Rows&)>& write) const {
  if (conv_.rest.empty()) return write({out_, first});
  return with_scratch(kept_name, conv_.scaling.dtype, {count, conv_.filters()}, [&](const Buffer& kept) {
    Block body = write({kept});
    if (addition_) {
      std::array inputs{Ref{kept, {0, 0}}, Ref{other_, {first, 0}}};
      if (other_input_ == 0) std::swap(inputs[0], inputs[1]);
      append(body, (*addition_)(inputs, {out_, first}, count * conv_.filters()));
    } else {
      const Block step = map_refs({store_.value()}, kept_name, [&](const Ref& ref) { return Ref{kept, ref.indices}; });
      append(body, nest({{kept_pixel, kept_channel}}, kept->shape, substitute(step, first_pixel, first)));
    }
    return body;
  });
}

}  // namespace convmill::cortex_m
