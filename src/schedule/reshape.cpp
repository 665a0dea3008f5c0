#include <algorithm>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/dependence.h"
#include "schedule/window.h"

namespace convmill::ir {
namespace {

Block with_shape(Block block, const Buffer& seen, const Scope& scope) {
  for (Stmt& stmt : block) {
    std::vector<Block> bodies;
    for (Block* inner : blocks_of(stmt)) bodies.push_back(std::exchange(*inner, {}));
    stmt = map_refs({stmt}, seen->name, [&](const Ref& ref) {
      Expr offset = flat_offset(ref, scope).to_expr(scope);
      Ref moved{seen, std::vector<Expr>(seen->shape.size(), 0)};
      const auto top =
          static_cast<size_t>(std::ranges::find_if(seen->shape, [](int64_t n) { return n > 1; }) - seen->shape.begin());
      for (size_t axis = seen->shape.size(); axis-- > top; offset = offset / seen->shape[axis])
        moved.indices[axis] = axis == top ? offset : offset % seen->shape[axis];
      return moved;
    })[0];
    if (auto* alloc = stmt.as<Alloc>(); alloc != nullptr && alloc->buffer->name == seen->name) alloc->buffer = seen;
    const Scope inside = stmt.as<For>() != nullptr ? scope.inside(*stmt.as<For>()) : scope;
    for (size_t k = 0; k < bodies.size(); ++k) *blocks_of(stmt)[k] = with_shape(std::move(bodies[k]), seen, inside);
  }
  return block;
}

/// Whether every access moves as far in one iteration of `outer` as in all of `inner`, and nothing else uses either.
bool runs_on(const For& outer, const For& inner, const Block& body) {
  const std::vector vars{outer.var, inner.var};
  const std::optional<int64_t> extent = as_integer(inner.extent);
  bool holds = extent.has_value() && body.size() == 1 && body[0].as<Store>() != nullptr;
  const std::function<void(const Expr&)> check = [&](const Expr& expr) {
    const auto* read = expr.as<Load>();
    if (read == nullptr || read->ref.indices.size() != 1 || read->fill) {
      holds = holds && (expr.as<Var>() == nullptr || !uses_any(expr, vars));
      std::ranges::for_each(children(expr), check);
      return;
    }
    Linear index = Linear::of(read->ref.indices[0]);
    const int64_t step = index.factor_of(inner.var);
    holds = holds && index.factor_of(outer.var) == step * extent.value_or(0);
    for (const Linear::Term& term : index.terms)
      if (term.atom.as<Var>() == nullptr) check(term.atom);
  };
  if (holds) check(load(body[0].as<Store>()->target));
  if (holds) check(body[0].as<Store>()->value);
  return holds;
}

}  // namespace

Schedule& Schedule::reshape(const std::string& buffer, const Shape& shape) {
  const Applying applying{*this, "reshape", buffer, shape};
  const Buffer old = this->buffer(buffer);
  bool is_alike = element_count(shape) == element_count(old->shape);
  visit_stmts(kernel_.body, [&](const Stmt& stmt) {
    const auto* alloc = stmt.as<Alloc>();
    is_alike = is_alike && (alloc == nullptr || alloc->buffer->name != buffer ||
                            (alloc->buffer->shape == old->shape && alloc->buffer->dtype == old->dtype));
  });
  if (!is_alike || padding_of(kernel_.body, buffer))
    throw ScheduleError{"reshape", "{} has another size, copies that differ, or padding that is read", buffer};
  const Buffer seen = old->data ? make_constant(buffer, old->data->reshaped(shape))
                                : make_buffer(buffer, old->dtype, shape, old->memory);
  std::ranges::replace(kernel_.parameters, old, seen);
  kernel_.body = simplify(with_shape(std::move(kernel_.body), seen, {}));
  return *this;
}

Schedule& Schedule::coalesce(const Site& site) {
  const Applying applying{*this, "coalesce", site};
  std::set<std::string> names;
  Schedule{*this}.rewrite("coalesce", site, [&](const For& loop, const Scope&) -> Block {
    for (const Access& access : accesses(loop.body))
      if (access.ref.indices.size() > 1) names.insert(access.ref.buffer->name);
    return {};
  });
  Schedule changed = *this;
  for (const std::string& name : names)
    if (!padding_of(kernel_.body, name)) changed.reshape(name, {element_count(buffer(name)->shape)});
  changed.rewrite("coalesce", site, [](const For& outermost, const Scope&) {
    const Stmt whole{outermost};
    std::vector<For> loops;
    for (const For* loop : perfect_nest(whole)) loops.push_back({loop->var, loop->extent, {}, loop->marks});
    Block body = perfect_nest(whole).back()->body;
    for (size_t k = 1; k < loops.size(); ++k) {
      For &outer = loops[k - 1], &inner = loops[k];
      const auto depends = [&](const For& loop) {
        return uses(loop.extent, outer.var) || uses(loop.extent, inner.var);
      };
      if (std::ranges::any_of(loops, depends) || outer.marks != LoopMarks{} || inner.marks != LoopMarks{}) continue;
      if (is_constant(inner.extent, 1))
        body = substitute(std::move(body), outer.var, inner.var);
      else if (runs_on(outer, inner, body))
        body = substitute(std::move(body), outer.var, 0);
      else
        continue;
      inner.extent = inner.extent * std::exchange(outer.extent, 1);
      inner.extent = simplify(inner.extent);
    }
    for (size_t k = loops.size(); k-- > 0;) body = {around(loops[k], std::move(body))};
    return body;
  });
  return *this = std::move(changed);
}

Schedule& Schedule::distribute(const Site& site) {
  const Applying applying{*this, "distribute", site};
  return rewrite("distribute", site, [&](const For& loop, const Scope& scope) {
    const bool is_free = loop.body.size() == 1 || parallel_.contains(loop.var.name);
    if (const auto buffer = is_free ? std::nullopt : carried_buffer(loop, scope))
      throw ScheduleError{"distribute", "the iterations of {} share {}", loop.var.name, *buffer};
    Block parts;
    for (const Stmt& stmt : loop.body) parts.emplace_back(around(loop, {stmt}));
    return parts;
  });
}

}  // namespace convmill::ir
