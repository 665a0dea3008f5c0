#include <algorithm>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/dependence.h"
#include "schedule/window.h"

namespace convmill::ir {
namespace {

/// Sorts loops by insertion: each sinks through its sorted body until nothing inside should be outside it.
class Sorter {
 public:
  Sorter(const std::vector<Var>& order, const std::set<std::string>& parallel) : order_{order}, parallel_{parallel} {}

  Block sort(Block block, const Scope& scope) const {
    Block result;
    for (Stmt& stmt : block) {
      auto* loop = stmt.as<For>();
      for (Block* inner : blocks_of(stmt))
        *inner = sort(std::move(*inner), loop != nullptr ? scope.inside(*loop) : scope);
      append(result, loop != nullptr ? sink(std::move(*loop), scope) : Block{std::move(stmt)});
    }
    return result;
  }

 private:
  Block sink(For loop, const Scope& scope) const {
    const std::span before{order_.begin(), std::ranges::find(order_, loop.var)};
    const std::vector<Var> inside = loop_vars(loop.body);
    if (before.size() == order_.size() || std::ranges::find_first_of(inside, before) == inside.end())
      return {std::move(loop)};
    if (loop.body.size() > 1) return distribute(loop, scope);
    const Stmt& only = loop.body.front();
    if (const auto* alloc = only.as<Alloc>()) return pass(loop, *alloc, scope);
    if (const auto* branch = only.as<If>()) return pass(loop, *branch, scope);
    return pass(loop, std::get<For>(only.kind), scope);
  }

  Block distribute(const For& loop, const Scope& scope) const {
    if (const auto buffer = shared_by(loop, scope))
      throw ScheduleError{"reorder", "{} cannot be copied around each of its statements: its iterations share {}",
                          loop.var.name, *buffer};
    Block result;
    for (const Stmt& stmt : loop.body) append(result, sink(around(loop, {stmt}), scope));
    return result;
  }

  Block pass(const For& loop, const Alloc& alloc, const Scope& scope) const {
    const std::string& name = alloc.buffer->name;
    if (padding_of(alloc.body, name))
      throw ScheduleError{"reorder", "{} cannot gain an axis: its padding is read", name};
    // The axes follow the order of their loops, so that the innermost loop steps through neighbours.
    const std::span later{std::ranges::find(order_, loop.var), order_.end()};
    auto axis = std::ssize(alloc.buffer->shape);
    while (axis > 0 && alloc.buffer->shape[axis - 1] == 1) --axis;  // their loops no longer show in the indices
    for (const Access& access : accesses(alloc.body)) {
      if (access.ref.buffer->name != name) continue;
      const auto first =
          std::ranges::find_if(access.ref.indices, [&](const Expr& index) { return uses_any(index, later); });
      axis = access.is_view ? 0 : std::min(axis, first - access.ref.indices.begin());
    }
    Shape shape = alloc.buffer->shape;
    shape.insert(shape.begin() + axis, scope.bounds(loop.extent).high);
    const Buffer grown = make_buffer(name, alloc.buffer->dtype, shape, alloc.buffer->memory);
    Block body = map_refs(alloc.body, name, [&](Ref ref) {
      ref.indices.insert(ref.indices.begin() + axis, loop.var);
      return Ref{grown, ref.indices};
    });
    return {Alloc{grown, sink(around(loop, std::move(body)), scope)}};
  }

  Block pass(const For& loop, const If& branch, const Scope& scope) const {
    if (uses(branch.condition, loop.var) || has_load(branch.condition))
      throw ScheduleError{"reorder", "{} cannot move inside a condition that depends on it", loop.var.name};
    return {If{branch.condition, sink(around(loop, branch.body), scope), sink(around(loop, branch.otherwise), scope)}};
  }

  Block pass(const For& loop, const For& inner, const Scope& scope) const {
    if (uses(inner.extent, loop.var) || has_load(inner.extent))
      throw ScheduleError{"reorder", "the extent of {} depends on {}", inner.var.name, loop.var.name};
    const For swapped = around(inner, {around(loop, inner.body)});
    if (!only_reduces(inner.body) && shared_by(swapped, scope)) {
      if (const auto buffer = shared_by(loop, scope))
        throw ScheduleError{"reorder", "{} cannot move inside {}: the iterations of both share {}", loop.var.name,
                            inner.var.name, *buffer};
    }
    return {around(inner, sink(around(loop, inner.body), scope.inside(inner)))};
  }

  std::optional<std::string> shared_by(const For& loop, const Scope& scope) const {
    return parallel_.contains(loop.var.name) ? std::nullopt : carried_buffer(loop, scope);
  }

  const std::vector<Var>& order_;
  const std::set<std::string>& parallel_;
};

}  // namespace

Schedule& Schedule::reorder(const std::vector<Var>& order) {
  const Applying applying{*this, "reorder", order};
  require_loops("reorder", order);
  const std::vector<Var> present = loop_vars(kernel_.body);
  for (const Var& var : order) {
    if (std::ranges::count(present, var) == 0)
      throw ScheduleError{"reorder", "nothing is left of the loop {}", var.name};
    if (std::ranges::count(order, var) > 1) throw ScheduleError{"reorder", "{} is named twice", var.name};
  }
  kernel_.body = simplify(Sorter{order, parallel_}.sort(kernel_.body, {}));
  return *this;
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
