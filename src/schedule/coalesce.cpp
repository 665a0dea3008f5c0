#include <algorithm>
#include <utility>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/window.h"

namespace convmill::ir {
namespace {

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

}  // namespace convmill::ir
