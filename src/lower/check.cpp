#include "lower/check.h"

namespace convmill {

using namespace ir;

Block lower_check(KernelBuilder& builder, const graph::Check& op) {
  const int64_t count = element_count(builder.input_type(0).shape);
  const Var at{"r0"};
  const Buffer data = builder.data(Shape{count});
  const DType working = working_type(data->dtype);
  const Expr value = cast(working, load({data, {at}}));
  const Expr least = builder.look_up("least", working, op.least, at % op.least.size());
  const Expr most = builder.look_up("most", working, op.most, at % op.most.size());
  const Ref fails = scalar("sum", DType::int32);
  const Reduce step{Op::max, fails, select(both(less_equal(least, value), less_equal(value, most)), 0, 1)};
  return with_sum(fails, 0, {For{at, count, {step}}}, builder.store({0}, load(fails)));
}

}  // namespace convmill
