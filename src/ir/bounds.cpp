#include "ir/bounds.h"

#include <algorithm>

#include "ir/arithmetic.h"
#include "ir/walk.h"

namespace convmill::ir {
namespace {

/// The bounds of an operation that is monotonic in each operand, so that its extremes lie at the corners.
Interval from_corners(Op op, Interval a, Interval b) {
  const auto [low, high] = std::minmax(
      {compute(op, a.low, b.low), compute(op, a.low, b.high), compute(op, a.high, b.low), compute(op, a.high, b.high)});
  return {low, high};
}

std::optional<Interval> of_binary(Op op, Interval a, Interval b) {
  // Within 32 bits no corner overflows the 64 in which it is computed.
  if (!Interval::of(DType::int32).contains(a) || !Interval::of(DType::int32).contains(b)) return {};
  switch (op) {
    case Op::divide: return b.low > 0 ? std::optional{from_corners(op, a, b)} : std::nullopt;
    case Op::remainder: return Interval{0, a.low >= 0 ? std::min(a.high, b.high - 1) : b.high - 1};
    case Op::exclusive_or: return Interval{0, a.high + b.high};
    case Op::shift_left:
    case Op::shift_right:
    case Op::round_shift: return Interval{0, 31}.contains(b) ? std::optional{from_corners(op, a, b)} : std::nullopt;
    default: return from_corners(op, a, b);
  }
}

/// The range of a constant table, such as one of shifts. Filters are too large to search.
std::optional<Interval> of_table(const Load& read) {
  const std::optional<Array>& table = read.ref.buffer->data;
  if (!table || table->shape().size() != 1 || is_float(table->dtype()) || read.fill) return {};
  Interval range{INT64_MAX, INT64_MIN};
  for (int64_t at = 0; at < table->shape()[0]; ++at)
    range = {std::min(range.low, table->integer(at)), std::max(range.high, table->integer(at))};
  return range;
}

}  // namespace

Scope Scope::inside(const For& loop) const {
  return with(loop.var, {0, std::max<int64_t>(bounds(loop.extent).high - 1, 0)});
}

Scope Scope::with(const Var& var, Interval range) const {
  Scope inner = *this;
  inner.vars_.emplace_back(var, range);
  return inner;
}

int Scope::depth_of(const Var& var) const {
  return static_cast<int>(vars_.rend() -
                          std::ranges::find(vars_.rbegin(), vars_.rend(), var,
                                            [](const auto& entry) -> const Var& { return entry.first; }));
}

Interval Scope::bounds(const Expr& expr) const {
  if (const auto value = as_integer(expr)) return {*value, *value};
  const Interval any = Interval::of(expr.dtype());
  if (const auto* var = expr.as<Var>()) {
    const int depth = depth_of(*var);
    return depth > 0 ? vars_[depth - 1].second : any;
  }
  if (const auto* read = expr.as<Load>()) return of_table(*read).value_or(any);
  const auto* node = expr.as<Apply>();
  if (node == nullptr || is_float(node->args.back().dtype())) return any;
  const Interval last = bounds(node->args.back());
  std::optional<Interval> found;
  if (node->op == Op::cast) {
    found = last;
  } else if (node->op == Op::leading_zeros) {
    found = {0, 32};
  } else if (node->op == Op::select) {
    const Interval other = bounds(node->args[1]);
    found = {std::min(last.low, other.low), std::max(last.high, other.high)};
  } else {
    found = of_binary(node->op, bounds(node->args[0]), last);
  }
  return found && any.contains(*found) ? *found : any;
}

void visit_scoped(const Block& block, const Scope& scope, const std::function<void(const Stmt&, const Scope&)>& visit) {
  for (const Stmt& stmt : block) {
    visit(stmt, scope);
    const auto* loop = stmt.as<For>();
    for (const Block* inner : blocks_of(stmt))
      visit_scoped(*inner, loop != nullptr ? scope.inside(*loop) : scope, visit);
  }
}

}  // namespace convmill::ir
