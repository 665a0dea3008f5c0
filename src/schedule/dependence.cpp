#include "schedule/dependence.h"

#include <algorithm>

#include "ir/instruction.h"
#include "ir/simplify.h"
#include "ir/walk.h"

namespace convmill::ir {
namespace {

/// Works out which expressions must be equal in two iterations that touch the same element.
class Agreement {
 public:
  /// `varying` holds the loops that can differ between the two, with their ranges in `scope`.
  Agreement(const Scope& scope, std::span<const Var> varying, std::vector<Expr> indices)
      : scope_{scope}, varying_{varying}, sums_{std::move(indices)} {
    for (size_t before = SIZE_MAX; before != atoms_.size() + sums_.size();) {
      before = atoms_.size() + sums_.size();
      for (const Expr& sum : sums_) take_digits(sum);
      for (const Expr& atom : atoms_) rejoin(atom);
    }
  }

  bool agrees(const Expr& expr) const {
    if (std::ranges::count(atoms_, expr) > 0) return true;
    if (expr.as<Var>() != nullptr) return !uses_any(expr, varying_) || scope_.bounds(expr).is_point();
    return expr.as<Load>() == nullptr &&
           std::ranges::all_of(children(expr), [&](const Expr& child) { return agrees(child); });
  }

 private:
  /// Like a digit, a term is fixed by the sum if the smaller terms together cannot make up one step of it.
  void take_digits(const Expr& expr) {
    Linear sum = Linear::of(expr);
    sum.take([&](const Linear::Term& term) { return agrees(term.atom); });
    std::ranges::sort(sum.terms, {}, [](const Linear::Term& term) { return std::abs(term.factor); });
    while (!sum.terms.empty()) {
      const Linear::Term largest = sum.terms.back();
      sum.terms.pop_back();
      const Interval rest = sum.bounds(scope_);
      if (std::abs(largest.factor) <= rest.high - rest.low) return;
      atoms_.push_back(largest.atom);
    }
  }

  /// A remainder and its quotient fix what was divided.
  void rejoin(const Expr& atom) {
    const auto* node = as_op(atom, Op::remainder);
    if (node == nullptr || std::ranges::count(sums_, node->args[0]) > 0) return;
    if (agrees(node->args[1]) && agrees(simplify(node->args[0] / node->args[1], scope_)))
      sums_.push_back(node->args[0]);
  }

  const Scope& scope_;
  std::span<const Var> varying_;
  std::vector<Expr> sums_, atoms_;
};

/// A scope with all the loops of a block at once, each with the widest range that its name has.
Scope with_all_loops(const Block& block, const Scope& outer) {
  Scope all = outer;
  visit_scoped(block, outer, [&](const Stmt& stmt, const Scope& scope) {
    const auto* loop = stmt.as<For>();
    if (loop == nullptr) return;
    const Interval range = scope.inside(*loop).bounds(loop->var);
    if (all.depth_of(loop->var) == 0 || !all.bounds(loop->var).contains(range)) all = all.with(loop->var, range);
  });
  return all;
}

}  // namespace

std::optional<std::string> carried_buffer(const For& loop, const Scope& scope) {
  const Block plain = emulate({loop}, scope);
  const Scope ranges = with_all_loops(plain, scope);
  const std::vector<Var> varying = loop_vars(plain);
  const std::set<std::string> shared = written_buffers(plain);
  const std::vector<Access> all = accesses(plain);
  for (const Access& write : all) {
    const std::string& name = write.ref.buffer->name;
    if (!write.writes || !shared.contains(name)) continue;
    for (const Access& other : all) {
      if (other.ref.buffer->name != name) continue;
      std::vector<Expr> common;
      for (size_t axis = 0; axis < write.ref.indices.size(); ++axis)
        if (write.ref.indices[axis] == other.ref.indices[axis]) common.push_back(write.ref.indices[axis]);
      if (!Agreement{ranges, varying, std::move(common)}.agrees(loop.var)) return name;
    }
  }
  return {};
}

bool only_reduces(const Block& block) {
  const std::set<std::string> shared = written_buffers(block);
  std::set<std::optional<Op>> kinds;
  for (const Access& access : accesses(block))
    if (shared.contains(access.ref.buffer->name)) kinds.insert(access.reduction);
  return kinds.size() == 1 && kinds.begin()->has_value();
}

}  // namespace convmill::ir
