#include "schedule/copy.h"

#include <algorithm>

#include "ir/simplify.h"

namespace convmill::ir {

std::optional<Copied> Copied::of(const Expr& expr, const Scope& scope) {
  if (const auto* read = expr.as<Load>()) {
    Copied copied{read->ref, {}, read->fill};
    for (const int axis : read->checked) add_condition(copied.conditions, is_inside(read->ref, axis), scope);
    return copied;
  }
  const auto* choice = as_op(expr, Op::select);
  if (choice == nullptr || has_load(choice->args[0])) return {};
  const Expr& fill = choice->args[2];
  std::optional<Copied> copied = of(choice->args[1], scope);
  if (!copied || (fill.as<Integer>() == nullptr && fill.as<Real>() == nullptr) || copied->fill.value_or(fill) != fill)
    return {};
  add_condition(copied->conditions, choice->args[0], scope);
  copied->fill = fill;
  return copied;
}

Expr Copied::to_expr() const {
  return conditions.empty() ? load(source) : select(all_of(conditions), load(source), fill.value_or(0));
}

std::optional<Guarded> Guarded::of(const Block& block, const Scope& scope) {
  if (block.size() != 1) return {};
  if (block[0].as<Store>() != nullptr || block[0].as<Reduce>() != nullptr) return Guarded{{}, block[0]};
  const auto* branch = block[0].as<If>();
  if (branch == nullptr || !branch->otherwise.empty() || has_load(branch->condition)) return {};
  std::optional<Guarded> inner = of(branch->body, scope);
  if (inner) add_condition(inner->conditions, branch->condition, scope);
  return inner;
}

void add_condition(std::vector<Expr>& conditions, const Expr& condition, const Scope& scope) {
  if (const auto* pair = as_op(condition, Op::logical_and)) {
    for (const Expr& part : pair->args) add_condition(conditions, part, scope);
    return;
  }
  const Expr simple = simplify(condition, scope);
  if (!is_constant(simple, 1) && std::ranges::count(conditions, simple) == 0) conditions.push_back(simple);
}

Expr all_of(const std::vector<Expr>& conditions) {
  Expr all = conditions.empty() ? integer(DType::boolean, 1) : conditions.front();
  for (size_t k = 1; k < conditions.size(); ++k) all = both(all, conditions[k]);
  return all;
}

Block under(const std::vector<Expr>& conditions, Block block) {
  return conditions.empty() ? std::move(block) : Block{If{all_of(conditions), std::move(block)}};
}

}  // namespace convmill::ir
