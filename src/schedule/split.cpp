#include <algorithm>

#include "ir/print.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/schedule.h"

namespace convmill::ir {
namespace {

void require_unmarked(std::string_view primitive, const For& loop) {
  if (loop.marks != LoopMarks{}) throw ScheduleError{primitive, "{} is unrolled, bound or pipelined", loop.var.name};
}

void require_free_name(std::string_view primitive, const Var& var, const Block& inside, const Scope& outside) {
  if (outside.depth_of(var) > 0 || std::ranges::count(loop_vars(inside), var) > 0)
    throw ScheduleError{primitive, "there is a loop {} already", var.name};
}

/// Lets the loads in `expr` take any value of `var`.
Expr check_axes(const Expr& expr, const Var& var) {
  return map_nodes(expr, [&](const Expr& node) {
    const auto* read = node.as<Load>();
    if (read == nullptr) return node;
    std::vector<int> checked;
    for (int axis = 0; axis < std::ssize(read->ref.indices); ++axis)
      if (uses(read->ref.indices[axis], var) || std::ranges::count(read->checked, axis) > 0) checked.push_back(axis);
    return load(read->ref, checked, read->fill);
  });
}

/// `sum += a * b` becomes `sum += a * select(var < extent, b, 0)`. A float `a` is zeroed too, as it may be infinite.
void add_zero_past_end(Block& block, const For& loop) {
  for (Stmt& stmt : block) {
    if (auto* inner = stmt.as<For>(); inner != nullptr && !uses(inner->extent, loop.var)) {
      add_zero_past_end(inner->body, loop);
      continue;
    }
    auto* step = stmt.as<Reduce>();
    const auto* product = step != nullptr && step->op == Op::add ? as_op(step->value, Op::multiply) : nullptr;
    if (product == nullptr || uses(load(step->target), loop.var))
      throw ScheduleError{"split", "{} cannot be padded: it is not a sum of products", loop.var.name};
    const auto zeroed = [&](const Expr& factor) { return select(less(loop.var, loop.extent), factor, 0); };
    const Expr& a = product->args[0];
    step->value = (is_float(a.dtype()) ? zeroed(a) : check_axes(a, loop.var)) * zeroed(product->args[1]);
  }
}

}  // namespace

Schedule& Schedule::split(const Site& site, const Var& outer, const Var& inner, int64_t factor, Tail tail) {
  if (factor < 1 || outer == inner) throw ScheduleError{"split", "it takes a positive factor and two different names"};
  return rewrite("split", site, [&](For loop, const Scope& scope) -> Block {
    require_unmarked("split", loop);
    require_free_name("split", outer, loop.body, scope);
    require_free_name("split", inner, loop.body, scope);
    const bool divides = is_constant(simplify(loop.extent % factor, scope), 0);
    if (!divides && tail == Tail::refuse)
      throw ScheduleError{"split", "{} does not divide {}, the extent of {}", factor, to_string(loop.extent),
                          loop.var.name};
    if (!divides && tail == Tail::pad) add_zero_past_end(loop.body, loop);
    const Expr extent = divides || tail == Tail::pad ? Expr{factor} : min(factor, loop.extent - outer * factor);
    Block body = substitute(std::move(loop.body), loop.var, outer * factor + inner);
    return {For{outer, (loop.extent + (factor - 1)) / factor, {For{inner, extent, std::move(body)}}}};
  });
}

Schedule& Schedule::fuse(const Var& outer, const Var& inner, const Var& fused) {
  return rewrite("fuse", outer, [&](For loop, const Scope& scope) -> Block {
    const For* child = loop.body.size() == 1 ? loop.body[0].as<For>() : nullptr;
    if (child == nullptr || child->var != inner)
      throw ScheduleError{"fuse", "{} is not the whole body of {}", inner.name, outer.name};
    if (!as_integer(child->extent)) throw ScheduleError{"fuse", "the extent of {} is not constant", inner.name};
    require_unmarked("fuse", loop);
    require_unmarked("fuse", *child);
    require_free_name("fuse", fused, child->body, scope);
    const auto replace = [&](const Expr& node) {
      if (node == outer) return fused / child->extent;
      return node == inner ? fused % child->extent : node;
    };
    Block body = map_exprs(child->body, [&](const Expr& expr) { return map_nodes(expr, replace); });
    return {For{fused, loop.extent * child->extent, std::move(body)}};
  });
}

}  // namespace convmill::ir
