#include "targets/cuda/fragments.h"

namespace convmill::cuda {

using namespace ir;

Layout side_of(const Layout& layout, TileAxis::Side side) {
  Layout axes = layout;
  std::erase_if(axes, [&](const TileAxis& axis) { return axis.side != side; });
  return axes;
}

std::vector<Var> vars_of(const Layout& layout) {
  std::vector<Var> vars;
  for (const TileAxis& axis : layout) vars.push_back(axis.var);
  return vars;
}

Shape extents_of(const Layout& layout) {
  Shape extents;
  for (const TileAxis& axis : layout) extents.push_back(axis.extent);
  return extents;
}

int64_t extent_of(const Layout& layout, TileAxis::Side side) {
  return element_count(extents_of(side_of(layout, side)));
}

Expr index_of(const Layout& layout, TileAxis::Side side) {
  Expr index = 0;
  for (const TileAxis& axis : side_of(layout, side)) index = index * axis.extent + axis.var;
  return index;
}

Instruction multiplying(const Factors& factors, const Layout& layout, Memory sums, Memory a, Memory b, int64_t pitch) {
  const Var c{"c"};
  const int64_t depth = factors.instruction_depth;
  const Operand sum = operand(Role::inout, "sum", factors.sum, extents_of(layout), sums);
  const Operand left =
      operand(Role::in, "a", factors.data, {extent_of(layout, TileAxis::row), depth}, a).strided({pitch, 1});
  const Operand right =
      operand(Role::in, "b", factors.weights, {extent_of(layout, TileAxis::column), depth}, b).strided({pitch, 1});
  const Reduce add{Op::add,
                   {sum.buffer, as_indices(vars_of(layout))},
                   cast(factors.sum, left(index_of(layout, TileAxis::row), c)) *
                       cast(factors.sum, right(index_of(layout, TileAxis::column), c))};
  return {.operands = {sum, left, right}, .meaning = nest(vars_of(layout), extents_of(layout), {For{c, depth, {add}}})};
}

Instruction clearing(const Factors& factors, const Layout& layout, Memory sums) {
  const std::vector<Var> vars = vars_of(layout);
  const Operand sum = operand(Role::out, "sum", factors.sum, extents_of(layout), sums);
  return {.name = "cuda.clear",
          .operands = {sum},
          .meaning = nest(vars, sum.buffer->shape, {Store{{sum.buffer, as_indices(vars)}, constant(factors.sum, 0)}})};
}

}  // namespace convmill::cuda
