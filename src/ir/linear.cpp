#include "ir/linear.h"

#include <algorithm>

namespace convmill::ir {
namespace {

int depth_of(const Expr& expr, const Scope& scope) {
  int depth = expr.as<Var>() != nullptr ? scope.depth_of(*expr.as<Var>()) : 0;
  for (const Expr& child : children(expr)) depth = std::max(depth, depth_of(child, scope));
  return depth;
}

Expr times(const Expr& atom, int64_t factor) { return factor == 1 ? atom : atom * factor; }

}  // namespace

Linear Linear::of(const Expr& expr) {
  if (const auto value = as_integer(expr)) return {{}, *value};
  if (const auto* sum = as_op(expr, Op::add)) return of(sum->args[0]).add(of(sum->args[1]));
  if (const auto* difference = as_op(expr, Op::subtract))
    return of(difference->args[0]).add(of(difference->args[1]), -1);
  if (const auto* product = as_op(expr, Op::multiply)) {
    if (const auto factor = as_integer(product->args[1])) return Linear{}.add(of(product->args[0]), *factor);
    if (const auto factor = as_integer(product->args[0])) return Linear{}.add(of(product->args[1]), *factor);
  }
  return {{{expr, 1}}};
}

Linear& Linear::add(const Linear& other, int64_t factor) {
  constant += other.constant * factor;
  for (const Term& term : other.terms) {
    const auto same = std::ranges::find(terms, term.atom, &Term::atom);
    if (same == terms.end())
      terms.push_back({term.atom, term.factor * factor});
    else
      same->factor += term.factor * factor;
  }
  std::erase_if(terms, [](const Term& term) { return term.factor == 0; });
  return *this;
}

int64_t Linear::factor_of(const Expr& atom) const {
  const auto found = std::ranges::find(terms, atom, &Term::atom);
  return found == terms.end() ? 0 : found->factor;
}

Linear Linear::take(const std::function<bool(const Term&)>& test) {
  Linear taken;
  std::ranges::copy_if(terms, std::back_inserter(taken.terms), test);
  std::erase_if(terms, test);
  return taken;
}

Interval Linear::bounds(const Scope& scope) const {
  Interval sum{constant, constant};
  for (const Term& term : terms) {
    const Interval atom = scope.bounds(term.atom);
    sum.low += term.factor * (term.factor > 0 ? atom.low : atom.high);
    sum.high += term.factor * (term.factor > 0 ? atom.high : atom.low);
  }
  return sum;
}

Expr Linear::to_expr(const Scope& scope) const {
  std::vector<Term> sorted = terms;
  std::ranges::stable_sort(
      sorted, {}, [&](const Term& term) { return std::pair{depth_of(term.atom, scope), -std::abs(term.factor)}; });
  const bool constant_leads = sorted.empty() || sorted.front().factor < 0;
  Expr sum = constant_leads ? Expr{constant} : times(sorted.front().atom, sorted.front().factor);
  for (const Term& term : std::span{sorted}.subspan(constant_leads ? 0 : 1))
    sum = term.factor > 0 ? sum + times(term.atom, term.factor) : sum - times(term.atom, -term.factor);
  if (constant_leads || constant == 0) return sum;
  return constant > 0 ? sum + constant : sum - -constant;
}

}  // namespace convmill::ir
