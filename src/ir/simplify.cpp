#include "ir/simplify.h"

#include <algorithm>
#include <limits>

#include "ir/arithmetic.h"
#include "ir/walk.h"

namespace convmill::ir {
namespace {

/// Arithmetic on loaded values keeps its form, for instructions to match; only indices are rearranged.
bool is_index(const Expr& expr) { return expr.dtype() == DType::int32 && !has_load(expr); }

/// The bounds of a - b, with common terms cancelled.
Interval difference(const Expr& a, const Expr& b, const Scope& scope) {
  return Linear::of(a).add(Linear::of(b), -1).bounds(scope);
}

/// Removes from `sum` its multiples of `divisor`, and returns them divided by it.
Linear take_multiples(Linear& sum, int64_t divisor) {
  Linear whole = sum.take([&](const Linear::Term& term) { return term.factor % divisor == 0; });
  for (Linear::Term& term : whole.terms) term.factor /= divisor;
  whole.constant = floor_div(sum.constant, divisor);
  sum.constant -= whole.constant * divisor;
  return whole;
}

Linear quotient(Linear sum, int64_t divisor, const Scope& scope) {
  Linear whole = take_multiples(sum, divisor);
  const Interval rest = sum.bounds(scope);
  if (floor_div(rest.low, divisor) == floor_div(rest.high, divisor))
    return whole.add({{}, floor_div(rest.low, divisor)});
  // (a / b + c) / d is (a + b * c) / (b * d). Always merging them lets the parts of a fused loop cancel.
  for (const Linear::Term& term : sum.terms) {
    const auto* inner = as_op(term.atom, Op::divide);
    const auto first = inner != nullptr && term.factor == 1 ? as_integer(inner->args[1]) : std::nullopt;
    if (!first || std::max(-rest.low, rest.high + divisor) > INT32_MAX / (2 * *first)) continue;
    const Linear merged = Linear::of(inner->args[0]).add(sum, *first).add(Linear::of(term.atom), -*first);
    return whole.add(quotient(merged, *first * divisor, scope));
  }
  return whole.add(Linear::of(sum.to_expr(scope) / divisor));
}

Linear remainder(Linear sum, int64_t divisor, const Scope& scope) {
  take_multiples(sum, divisor);
  const Interval rest = sum.bounds(scope);
  const int64_t first = floor_div(rest.low, divisor);
  if (first == floor_div(rest.high, divisor)) return sum.add({{}, -first * divisor});
  return Linear::of(sum.to_expr(scope) % divisor);
}

/// a / b * b + a % b is a, as when the two halves of a fused loop meet again.
Linear rejoined(const Linear& sum, const Scope& scope) {
  for (const Linear::Term& term : sum.terms) {
    const auto* part = sum.terms.size() > 1 ? as_op(term.atom, Op::remainder) : nullptr;
    const int64_t divisor = part != nullptr ? as_integer(part->args[1]).value_or(0) : 0;
    if (divisor <= 0) continue;
    const Linear whole = quotient(Linear::of(part->args[0]), divisor, scope);
    if (whole.terms.size() != 1 || sum.factor_of(whole.terms[0].atom) != term.factor * divisor * whole.terms[0].factor)
      continue;
    Linear joined = sum;
    joined.add(Linear::of(term.atom), -term.factor).add(whole, -term.factor * divisor);
    return rejoined(joined.add(Linear::of(part->args[0]), term.factor), scope);
  }
  return sum;
}

Expr simplify_index(const Expr& expr, const Apply& node, const Scope& scope) {
  const int64_t divisor = as_integer(node.args.back()).value_or(0);
  if (node.op == Op::divide && divisor > 0) return quotient(Linear::of(node.args[0]), divisor, scope).to_expr(scope);
  if (node.op == Op::remainder && divisor > 0)
    return remainder(Linear::of(node.args[0]), divisor, scope).to_expr(scope);
  return rejoined(Linear::of(expr), scope).to_expr(scope);
}

std::optional<Expr> fold(const Expr& expr, const Apply& node) {
  const Expr &a = node.args.front(), &b = node.args.back();
  if (a.as<Real>() == nullptr || b.as<Real>() == nullptr) {
    if (a.as<Integer>() == nullptr || b.as<Integer>() == nullptr) return {};
    return integer(expr.dtype(),
                   wrap_to(expr.dtype(), compute(node.op, a.as<Integer>()->value, b.as<Integer>()->value)));
  }
  return constant(expr.dtype(), compute(node.op, a.as<Real>()->value, b.as<Real>()->value));
}

/// One of the operands, or a constant, if the ranges of two integers settle their comparison.
std::optional<Expr> decide(const Apply& node, const Scope& scope) {
  const Expr &a = node.args.front(), &b = node.args.back();
  if (is_float(a.dtype()) || a.dtype() == DType::int64) return {};
  const Interval gap = difference(a, b, scope);
  const bool at_most = gap.high <= 0, at_least = gap.low >= 0;
  const auto truth = [](bool value) { return integer(DType::boolean, value ? 1 : 0); };
  if (node.op == Op::min && (at_most || at_least)) return at_most ? a : b;
  if (node.op == Op::max && (at_most || at_least)) return at_least ? a : b;
  if (node.op == Op::less && (gap.high < 0 || at_least)) return truth(!at_least);
  if (node.op == Op::less_equal && (at_most || gap.low > 0)) return truth(at_most);
  return {};
}

/// The operand that an operation leaves as it is.
std::optional<Expr> identity(const Apply& node) {
  const Expr &a = node.args.front(), &b = node.args.back();
  const auto either = [&](double neutral) -> std::optional<Expr> {
    if (is_constant(a, neutral)) return b;
    return is_constant(b, neutral) ? std::optional{a} : std::nullopt;
  };
  const bool whole = !is_float(a.dtype());
  switch (node.op) {
    case Op::exclusive_or:
    case Op::add: return whole ? either(0) : std::nullopt;
    case Op::logical_and:
    case Op::multiply:
      if (whole && (is_constant(a, 0) || is_constant(b, 0))) return constant(a.dtype(), 0);
      return either(1);
    case Op::subtract:
    case Op::shift_left:
    case Op::shift_right:
    case Op::round_shift: return whole && is_constant(b, 0) ? std::optional{a} : std::nullopt;
    default: return {};
  }
}

/// (a + 5) - 3 is a + 2, as when one operator removes the zero point that the one before it added.
Expr join_offsets(const Expr& expr) {
  const auto* outer = as_op(expr, Op::subtract);
  const auto* inner = outer != nullptr ? as_op(outer->args[0], Op::add) : nullptr;
  if (inner == nullptr || !as_integer(outer->args[1]) || !as_integer(inner->args[1])) return expr;
  const Expr offset = simplify(inner->args[1] - outer->args[1]);
  return is_constant(offset, 0) ? inner->args[0] : inner->args[0] + offset;
}

Expr simplify_cast(const Expr& expr, const Expr& value, const Scope& scope) {
  const auto* inner = as_op(value, Op::cast);
  if (inner != nullptr && is_float(expr.dtype()) && value.dtype() == DType::float32 &&
      inner->args[0].dtype() == expr.dtype() && size_of(expr.dtype()) == 2)
    return inner->args[0];
  if (inner == nullptr || is_float(value.dtype()) || is_float(inner->args[0].dtype())) return expr;
  const bool keeps_value = Interval::of(value.dtype()).contains(scope.bounds(inner->args[0]));
  return keeps_value ? cast(expr.dtype(), inner->args[0]) : expr;
}

Expr simplify_load(const Load& node, const Scope& scope) {
  std::vector<int> checked;
  for (const int axis : node.checked) {
    const Interval index = scope.bounds(node.ref.indices[axis]), valid{0, node.ref.buffer->shape[axis] - 1};
    if (index.high < valid.low || index.low > valid.high) return node.fill.value_or(0);
    if (!valid.contains(index)) checked.push_back(axis);
  }
  return load(node.ref, checked, node.fill);
}

/// Simplifies a node whose children are simple already.
Expr simplify_node(const Expr& expr, const Scope& scope) {
  if (const auto* node = expr.as<Load>()) return node->checked.empty() ? expr : simplify_load(*node, scope);
  if (expr.as<Var>() != nullptr && scope.bounds(expr).is_point()) return scope.bounds(expr).low;
  const auto* node = expr.as<Apply>();
  if (node == nullptr) return expr;
  if (node->op == Op::cast) return simplify_cast(expr, node->args[0], scope);
  if (node->op == Op::select) {
    const auto condition = as_integer(node->args[0]);
    return condition ? node->args[*condition != 0 ? 1 : 2] : expr;
  }
  if (const auto folded = fold(expr, *node)) return *folded;
  if (const auto same = identity(*node)) return *same;
  if (node->op == Op::min || node->op == Op::max || node->op == Op::less || node->op == Op::less_equal)
    return decide(*node, scope).value_or(expr);
  return is_index(expr) ? simplify_index(expr, *node, scope) : join_offsets(expr);
}

bool does_nothing(const Reduce& step) {
  const DType dtype = step.value.dtype();
  const double infinity = std::numeric_limits<double>::infinity();
  if (step.op == Op::max)
    return is_constant(step.value, is_float(dtype) ? -infinity : static_cast<double>(lowest(dtype)));
  const auto is_zero = [](const Expr& factor) { return is_constant(factor, 0); };
  const auto* product = as_op(step.value, Op::multiply);
  return step.op == Op::add &&
         (is_zero(step.value) || (product != nullptr && std::ranges::any_of(product->args, is_zero)));
}

/// Simplifies a block, and writes out the loops that pass `expands`.
Block tidy(Block block, const Scope& scope, bool (*expands)(const For&)) {
  Block result;
  for (Stmt& stmt : block) {
    change_own_exprs(stmt, [&](const Expr& expr) { return simplify(expr, scope); });
    auto* loop = stmt.as<For>();
    auto* branch = stmt.as<If>();
    if (loop != nullptr && scope.bounds(loop->extent).high <= 0) continue;
    if (loop != nullptr && expands(*loop)) {
      for (int64_t k = 0; k < as_integer(loop->extent).value_or(0); ++k)
        append(result, tidy(loop->body, scope.with(loop->var, {k, k}), expands));
      continue;
    }
    if (branch != nullptr && as_integer(branch->condition)) {
      append(result,
             tidy(std::move(is_constant(branch->condition, 0) ? branch->otherwise : branch->body), scope, expands));
      continue;
    }
    const std::vector<Block*> inner = blocks_of(stmt);
    for (Block* part : inner) *part = tidy(std::move(*part), loop != nullptr ? scope.inside(*loop) : scope, expands);
    const bool is_empty = !inner.empty() && std::ranges::all_of(inner, &Block::empty);
    if (!is_empty && (stmt.as<Reduce>() == nullptr || !does_nothing(*stmt.as<Reduce>())))
      result.push_back(std::move(stmt));
  }
  return result;
}

}  // namespace

Expr simplify(const Expr& expr, const Scope& scope) {
  return map_nodes(expr, [&](const Expr& node) { return simplify_node(node, scope); });
}

Block simplify(Block block, const Scope& scope) {
  return tidy(std::move(block), scope, [](const For&) { return false; });
}

Block expand_unrolled(Block block, const Scope& scope) {
  return tidy(std::move(block), scope, [](const For& loop) {
    return as_integer(loop.extent) && loop.marks.bound_to.empty() &&
           (loop.marks.unrolled || is_constant(loop.extent, 1));
  });
}

Linear flat_offset(const Ref& ref, const Scope& scope) {
  const std::vector<int64_t> strides = strides_of(ref.buffer->shape);
  Linear offset;
  for (size_t axis = 0; axis < strides.size(); ++axis)
    offset.add(Linear::of(simplify(ref.indices[axis], scope)), strides[axis]);
  // As a - a / b * b, a remainder cancels against the quotient on the axis before it.
  const auto is_remainder = [](const Linear::Term& term) {
    const auto* node = as_op(term.atom, Op::remainder);
    return node != nullptr && is_index(term.atom) && as_integer(node->args[1]);
  };
  for (const Linear::Term& term : offset.take(is_remainder).terms) {
    const Expr &a = children(term.atom)[0], &b = children(term.atom)[1];
    offset.add(Linear::of(simplify(a - a / b * b, scope)), term.factor);
  }
  return offset;
}

}  // namespace convmill::ir
