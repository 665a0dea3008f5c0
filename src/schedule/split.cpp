#include <algorithm>

#include "ir/print.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/dependence.h"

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

/// The value where `inside` holds, and otherwise zero. A cast stays outside, so that a copy of the rest is plain.
Expr zero_unless(const Expr& inside, const Expr& value) {
  const auto* conversion = as_op(value, Op::cast);
  return conversion != nullptr ? cast(value.dtype(), zero_unless(inside, conversion->args[0]))
                               : select(inside, value, 0);
}

/// Makes iterations past the loop's end harmless. `outside` are the buffers from outside the loop that it writes.
void allow_overrun(Block& block, const For& loop, const std::set<std::string>& outside, std::string_view zeroed) {
  const Expr inside = less(loop.var, loop.extent);
  const std::function<Expr(const Expr&)> read_zeros = [&](const Expr& expr) {
    if (expr.as<Load>() == nullptr) return map_children(expr, read_zeros);
    const bool is_zeroed = uses(expr, loop.var) || expr.as<Load>()->ref.buffer->name == zeroed;
    return is_zeroed ? select(inside, expr, expr.as<Load>()->fill.value_or(0)) : expr;
  };
  for (Stmt& stmt : block) {
    auto* step = stmt.as<Reduce>();
    const auto* product = step != nullptr && step->op == Op::add ? as_op(step->value, Op::multiply) : nullptr;
    const bool is_result = std::ranges::any_of(own_accesses(stmt), [&](const Access& access) {
      return access.writes && (access.is_view || outside.contains(access.ref.buffer->name));
    });
    if (!is_result) {
      change_own_exprs(stmt, read_zeros);
      for (Block* inner : blocks_of(stmt)) allow_overrun(*inner, loop, outside, zeroed);
    } else if (product != nullptr && !uses(load(step->target), loop.var)) {
      step->value = zero_unless(inside, product->args[0]) * zero_unless(inside, product->args[1]);
    } else {
      stmt = If{inside, {stmt}};
    }
  }
}

}  // namespace

Schedule& Schedule::rename(const Site& site, const Var& renamed) {
  const Applying applying{*this, "rename", site, renamed};
  derive({renamed}, {site.loop});
  rewrite("rename", site, [&](const For& loop, const Scope& scope) -> Block {
    require_free_name("rename", renamed, loop.body, scope);
    return {For{renamed, loop.extent, substitute(loop.body, loop.var, renamed), loop.marks}};
  });
  return retire(site);
}

Schedule& Schedule::split(const Site& site, const Var& outer, const Var& inner, int64_t factor, Tail tail,
                          std::string_view zeroed) {
  const Applying applying{*this, "split", site, outer, inner, factor};
  if (factor < 1 || outer == inner) throw ScheduleError{"split", "it takes a positive factor and two different names"};
  if (!zeroed.empty()) names_.require_buffer("split", std::string{zeroed});
  derive({outer, inner}, {site.loop});
  rewrite("split", site, [&](For loop, const Scope& scope) -> Block {
    require_unmarked("split", loop);
    require_free_name("split", outer, loop.body, scope);
    require_free_name("split", inner, loop.body, scope);
    const bool divides = is_constant(simplify(loop.extent % factor, scope), 0);
    if (!divides && tail == Tail::refuse)
      throw ScheduleError{"split", "{} does not divide {}, the extent of {}", factor, to_string(loop.extent),
                          loop.var.name};
    if (!divides && tail == Tail::pad) add_zero_past_end(loop.body, loop);
    if (!divides && tail == Tail::overrun) allow_overrun(loop.body, loop, written_buffers(loop.body), zeroed);
    const Expr extent = divides || tail != Tail::shorten ? Expr{factor} : min(factor, loop.extent - outer * factor);
    Block body = substitute(std::move(loop.body), loop.var, outer * factor + inner);
    return {For{outer, (loop.extent + (factor - 1)) / factor, {For{inner, extent, std::move(body)}}}};
  });
  return retire(site);
}

Schedule& Schedule::deal(const Site& site, const Var& phase, const Var& inner, int64_t count) {
  const Applying applying{*this, "deal", site, phase, inner, count};
  if (count < 1 || phase == inner) throw ScheduleError{"deal", "it takes a positive count and two different names"};
  derive({phase, inner}, {site.loop});
  rewrite("deal", site, [&](For loop, const Scope& scope) -> Block {
    require_unmarked("deal", loop);
    require_free_name("deal", phase, loop.body, scope);
    require_free_name("deal", inner, loop.body, scope);
    if (count > 1 && !parallel_.contains(loop.var.name) && !only_reduces(loop.body))
      if (const auto buffer = carried_buffer(loop, scope))
        throw ScheduleError{"deal", "the iterations of {} share {}", loop.var.name, *buffer};
    Block body = substitute(std::move(loop.body), loop.var, inner * count + phase);
    return {For{
        phase, min(count, loop.extent), {For{inner, (loop.extent + (count - 1) - phase) / count, std::move(body)}}}};
  });
  return retire(site);
}

Schedule& Schedule::fuse(const Var& outer, const Var& inner, const Var& fused) {
  const Applying applying{*this, "fuse", outer, inner, fused};
  names_.require_loop("fuse", inner);
  derive({fused}, {outer, inner});
  rewrite("fuse", outer, [&](For loop, const Scope& scope) -> Block {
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
  return retire(outer).retire(inner);
}

}  // namespace convmill::ir
