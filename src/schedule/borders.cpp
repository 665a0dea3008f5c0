#include "schedule/borders.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"

namespace convmill::ir {
namespace {

void visit_nodes(Stmt stmt, const std::function<void(const Expr&)>& visit) {
  change_own_exprs(stmt, [&](const Expr& expr) {
    any_node(expr, [&](const Expr& node) { return visit(node), false; });
    return expr;
  });
}

/// Indices that are not negative in a loop's interior, because of this node.
std::vector<Expr> margins_of(const Expr& node) {
  std::vector<Expr> margins;
  if (const auto* read = node.as<Load>()) {
    for (const int axis : read->checked) {
      margins.push_back(read->ref.indices[axis]);
      margins.push_back(read->ref.buffer->shape[axis] - 1 - read->ref.indices[axis]);
    }
  } else if (const auto* op = node.as<Apply>();
             op != nullptr && op->args.back().dtype() == DType::int32 && !has_load(node)) {
    const Expr &a = op->args.front(), &b = op->args.back();
    if (op->op == Op::less) margins.push_back(b - a - 1);
    if (op->op == Op::less_equal || (op->op == Op::min && as_integer(a))) margins.push_back(b - a);
  }
  return margins;
}

/// Where to cut a loop: around the iterations with no short tail, and around those of them in which as many margins as
/// possible hold, whatever the other loops do.
std::set<int64_t> cuts_of(const For& loop, const Scope& outer) {
  std::set<int64_t> cuts;
  Interval interior = outer.inside(loop).bounds(loop.var);
  const auto narrow = [&](const Expr& margin, const Scope& scope) {
    Linear rest = Linear::of(margin);
    const Linear own = rest.take([&](const Linear::Term& term) { return uses(term.atom, loop.var); });
    const int64_t factor = own.factor_of(loop.var), least = rest.bounds(scope).low;
    if (factor == 0 || own.terms.size() > 1) return;
    Interval narrowed = interior;
    if (factor > 0) narrowed.low = std::max(narrowed.low, ceil_div(-least, factor));
    if (factor < 0) narrowed.high = std::min(narrowed.high, floor_div(least, -factor));
    if (narrowed.low <= narrowed.high) interior = narrowed;
  };
  // Tails come first: later primitives need constant extents, whereas a test for padding only costs time.
  for (const bool of_loops : {true, false}) {
    visit_scoped(loop.body, outer.inside(loop), [&](const Stmt& stmt, const Scope& scope) {
      if ((stmt.as<For>() != nullptr) != of_loops) return;
      visit_nodes(stmt, [&](const Expr& node) {
        for (const Expr& margin : margins_of(node)) narrow(margin, scope);
      });
    });
    cuts.insert({interior.low, interior.high + 1});
  }
  return cuts;
}

/// A margin as `factor * var` plus terms that go in steps of `step`, from `rest.low` to `rest.high`.
struct Margin {
  int64_t factor, step;
  Interval rest;

  /// How many of those values of the rest leave it negative.
  int64_t misses(int64_t at) const {
    return std::clamp<int64_t>(ceil_div(-factor * at - rest.low, step), 0, (rest.high - rest.low) / step + 1);
  }
};

/// What can tell the iterations of a loop apart.
struct Differences {
  Differences(const For& loop, const Scope& outer) : var{loop.var} {
    visit_scoped(loop.body, outer.inside(loop), [&](const Stmt& stmt, const Scope& scope) {
      if (const auto* inner = stmt.as<For>()) {
        if (uses(inner->extent, var)) extents.emplace_back(inner->extent, scope);
        return;
      }
      visit_nodes(stmt, [&](const Expr& node) {
        for (const Expr& margin : margins_of(node)) add(Linear::of(margin), scope);
      });
    });
  }

  void add(Linear sum, const Scope& scope) {
    const int64_t factor = sum.take([&](const Linear::Term& term) { return term.atom == var; }).factor_of(var);
    int64_t step = 0;
    for (const Linear::Term& term : sum.terms) step = std::gcd(step, term.factor);
    if (factor != 0) margins.push_back({factor, std::max<int64_t>(step, 1), sum.bounds(scope)});
  }

  std::vector<Expr> at(int64_t iteration) const {
    std::vector<Expr> all;
    for (const auto& [extent, scope] : extents) all.push_back(simplify(substitute(extent, var, iteration), scope));
    for (const Margin& margin : margins) all.emplace_back(margin.misses(iteration));
    return all;
  }

  Var var;
  std::vector<std::pair<Expr, Scope>> extents;
  std::vector<Margin> margins;
};

/// The loop in parts, of which each ends before one of `ends`.
Block cut_at(const For& loop, const std::set<int64_t>& ends) {
  Block parts;
  int64_t first = 0;
  for (const int64_t end : ends) {
    if (end > first)
      parts.emplace_back(For{loop.var, end - first, substitute(loop.body, loop.var, loop.var + first), loop.marks});
    first = end;
  }
  return parts;
}

std::optional<Expr> first_invariant_check(const Block& block) {
  const std::vector<Var> inside = loop_vars(block);
  std::optional<Expr> found;
  const auto look = [&](const Expr& node) {
    const auto* read = node.as<Load>();
    if (read == nullptr) return;
    for (const int axis : read->checked) {
      const Expr& index = read->ref.indices[axis];
      if (!found && !uses_any(index, inside) && !has_load(index)) found = is_inside(read->ref, axis);
    }
  };
  visit_stmts(block, [&](const Stmt& stmt) { visit_nodes(stmt, look); });
  return found;
}

/// The block, knowing the outcome of a check.
Block assuming(Block block, const Expr& check, bool holds) {
  const auto settle = [&](const Expr& node) {
    const auto* read = node.as<Load>();
    if (read == nullptr) return node;
    std::vector<int> checked = read->checked;
    if (std::erase_if(checked, [&](int axis) { return is_inside(read->ref, axis) == check; }) == 0) return node;
    return holds ? load(read->ref, checked, read->fill) : read->fill.value_or(0);
  };
  return map_exprs(std::move(block), [&](const Expr& expr) { return map_nodes(expr, settle); });
}

}  // namespace

Block hoist_checks(Block block) {
  const std::optional<Expr> check = first_invariant_check(block);
  if (!check) return block;
  return {If{*check, hoist_checks(assuming(block, *check, true)), hoist_checks(assuming(block, *check, false))}};
}

Schedule& Schedule::partition(const Site& site) {
  const Applying applying{*this, "partition", site};
  return rewrite("partition", site, [&](const For& loop, const Scope& scope) {
    const auto extent = as_integer(loop.extent);
    if (!extent) throw ScheduleError{"partition", "the extent of {} is not constant", loop.var.name};
    std::set<int64_t> ends = cuts_of(loop, scope);
    ends.insert(*extent);
    return cut_at(loop, ends);
  });
}

Schedule& Schedule::peel(const Site& site, int64_t unit) {
  const Applying applying{*this, "peel", site, unit};
  return rewrite("peel", site, [&](const For& loop, const Scope&) {
    const auto extent = as_integer(loop.extent);
    if (!extent) throw ScheduleError{"peel", "the extent of {} is not constant", loop.var.name};
    return cut_at(loop, {*extent - *extent % unit, *extent});
  });
}

Schedule& Schedule::specialize(const Site& site) {
  const Applying applying{*this, "specialize", site};
  return rewrite("specialize", site, [&](const For& loop, const Scope& scope) {
    const auto extent = as_integer(loop.extent);
    if (!extent) throw ScheduleError{"specialize", "the extent of {} is not constant", loop.var.name};
    const Differences differences{loop, scope};
    std::set<int64_t> ends{*extent};
    std::vector<Expr> last = differences.at(0);
    for (int64_t at = 1; at < *extent && !last.empty(); ++at)
      if (std::vector<Expr> next = differences.at(at); std::exchange(last, next) != next) ends.insert(at);
    return cut_at(loop, ends);
  });
}

Schedule& Schedule::guard(const Site& site) {
  const Applying applying{*this, "guard", site};
  return rewrite("guard", site, [](For loop, const Scope&) -> Block {
    loop.body = hoist_checks(std::move(loop.body));
    return {std::move(loop)};
  });
}

}  // namespace convmill::ir
