#include "ir/expr.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/error.h"

namespace convmill::ir {
namespace {

/// Gives a plain integer constant the type of the operand beside it.
void match_types(Op op, Expr& a, Expr& b) {
  const auto adopt = [](Expr& literal, DType dtype) {
    if (literal.dtype() == DType::int32 && as_integer(literal)) literal = cast(dtype, literal);
  };
  adopt(a, b.dtype());
  adopt(b, a.dtype());
  if (a.dtype() != b.dtype())
    throw InternalError{"'{}' of {} and {}", info_of(op).spelling, name_of(a.dtype()), name_of(b.dtype())};
}

}  // namespace

const std::vector<OpInfo>& all_ops() {
  static const std::vector<OpInfo> ops{{Op::add, "+", 2, 3},
                                       {Op::subtract, "-", 2, 3},
                                       {Op::multiply, "*", 2, 4},
                                       {Op::divide, "/", 2, 4},
                                       {Op::remainder, "%", 2, 4},
                                       {Op::min, "min", 2},
                                       {Op::max, "max", 2},
                                       {Op::less, "<", 2, 2},
                                       {Op::less_equal, "<=", 2, 2},
                                       {Op::logical_and, "&&", 2, 1},
                                       {Op::select, "select", 3},
                                       {Op::cast, "", 1},
                                       {Op::shift_left, "shift_left", 2},
                                       {Op::shift_right, "shift_right", 2},
                                       {Op::multiply_high, "multiply_high", 2},
                                       {Op::multiply_upper, "multiply_upper", 2},
                                       {Op::round_shift, "round_shift", 2},
                                       {Op::leading_zeros, "leading_zeros", 1},
                                       {Op::exclusive_or, "exclusive_or", 2},
                                       {Op::exp, "exp", 1},
                                       {Op::log, "log", 1},
                                       {Op::sqrt, "sqrt", 1},
                                       {Op::tanh, "tanh", 1},
                                       {Op::erf, "erf", 1},
                                       {Op::sin, "sin", 1},
                                       {Op::cos, "cos", 1},
                                       {Op::atan, "atan", 1},
                                       {Op::pow, "pow", 2},
                                       {Op::round, "round", 1},
                                       {Op::rint, "rint", 1},
                                       {Op::floor, "floor", 1}};
  return ops;
}

const OpInfo& info_of(Op op) { return *std::ranges::find(all_ops(), op, &OpInfo::op); }

Expr::Expr(const Var& var) : Expr{Node{DType::int32, var}} {}
Expr::Expr(Node node) : node_{std::make_shared<const Node>(std::move(node))} {}
Expr Expr::of_index(int64_t value) { return integer(DType::int32, value); }
DType Expr::dtype() const { return node_->dtype; }

bool Expr::operator==(const Expr& other) const {
  return node_ == other.node_ || (dtype() == other.dtype() && node_->kind == other.node_->kind);
}

bool Real::operator==(const Real& other) const {
  return std::bit_cast<uint64_t>(value) == std::bit_cast<uint64_t>(other.value);
}

Expr integer(DType dtype, int64_t value) {
  if (is_float(dtype) || wrap_to(dtype, value) != value) throw InternalError{"{} is no {}", value, name_of(dtype)};
  return Expr{{dtype, Integer{value}}};
}

Expr real(DType dtype, double value) { return Expr{{dtype, Real{round_to(dtype, value)}}}; }

Expr constant(DType dtype, double value) {
  return is_float(dtype) ? real(dtype, value) : integer(dtype, static_cast<int64_t>(value));
}

Expr load(Ref ref) { return load(std::move(ref), {}, {}); }

Expr load(Ref ref, std::vector<int> checked, const std::optional<Expr>& fill) {
  const BufferInfo& buffer = *ref.buffer;
  if (ref.indices.size() != buffer.shape.size())
    throw InternalError{"{} has {} axes, not {}", buffer.name, buffer.shape.size(), ref.indices.size()};
  Load node{std::move(ref), std::move(checked)};
  if (!node.checked.empty()) node.fill = cast(buffer.dtype, fill.value_or(0));
  return Expr{{buffer.dtype, std::move(node)}};
}

Expr apply(Op op, std::vector<Expr> args) {
  if (op == Op::cast || std::ssize(args) != info_of(op).arity)
    throw InternalError{"'{}' of {} operands", info_of(op).spelling, args.size()};
  if (args.size() > 1) match_types(op, args[args.size() - 2], args.back());
  const DType dtype = op == Op::less || op == Op::less_equal ? DType::boolean : args.back().dtype();
  return Expr{{dtype, Apply{op, std::move(args)}}};
}

Expr cast(DType dtype, const Expr& value) {
  if (value.dtype() == dtype) return value;
  if (const auto whole = as_integer(value))
    return is_float(dtype) ? real(dtype, static_cast<double>(*whole)) : integer(dtype, wrap_to(dtype, *whole));
  const auto* number = value.as<Real>();
  if (number != nullptr && (is_float(dtype) || std::abs(number->value) <= INT32_MAX))
    return is_float(dtype) ? real(dtype, number->value) : cast(dtype, static_cast<int64_t>(number->value));
  return Expr{{dtype, Apply{Op::cast, {value}}}};
}

Expr is_inside(const Ref& ref, int axis) {
  return both(less_equal(0, ref.indices[axis]), less(ref.indices[axis], ref.buffer->shape[axis]));
}

std::optional<int64_t> as_integer(const Expr& expr) {
  const auto* node = expr.as<Integer>();
  return node != nullptr ? std::optional{node->value} : std::nullopt;
}

const Apply* as_op(const Expr& expr, Op op) {
  const auto* node = expr.as<Apply>();
  return node != nullptr && node->op == op ? node : nullptr;
}

bool is_constant(const Expr& expr, double value) {
  if (const auto* number = expr.as<Real>()) return number->value == value;
  const auto whole = as_integer(expr);
  return whole && static_cast<double>(*whole) == value;
}

std::span<const Expr> children(const Expr& expr) {
  if (const auto* node = expr.as<Apply>()) return node->args;
  if (const auto* node = expr.as<Load>()) return node->ref.indices;
  return {};
}

Expr map_children(const Expr& expr, const std::function<Expr(const Expr&)>& change) {
  std::vector<Expr> changed;
  for (const Expr& child : children(expr)) changed.push_back(change(child));
  if (changed.empty()) return expr;
  if (const auto* node = expr.as<Load>())
    return load({node->ref.buffer, std::move(changed)}, node->checked, node->fill);
  const Op op = expr.as<Apply>()->op;
  return op == Op::cast ? cast(expr.dtype(), changed[0]) : apply(op, std::move(changed));
}

Expr map_nodes(const Expr& expr, const std::function<Expr(const Expr&)>& change) {
  return change(map_children(expr, [&](const Expr& child) { return map_nodes(child, change); }));
}

bool any_node(const Expr& expr, const std::function<bool(const Expr&)>& test) {
  return test(expr) || std::ranges::any_of(children(expr), [&](const Expr& child) { return any_node(child, test); });
}

bool uses(const Expr& expr, const Var& var) {
  return any_node(expr, [&](const Expr& node) { return node.as<Var>() != nullptr && *node.as<Var>() == var; });
}

bool has_load(const Expr& expr) {
  return any_node(expr, [](const Expr& node) { return node.as<Load>() != nullptr; });
}

Expr substitute(const Expr& expr, const Var& var, const Expr& value) {
  if (!uses(expr, var)) return expr;
  return map_nodes(expr, [&](const Expr& node) { return node.as<Var>() && *node.as<Var>() == var ? value : node; });
}

}  // namespace convmill::ir
