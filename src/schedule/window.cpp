#include "schedule/window.h"

#include <algorithm>
#include <numeric>

#include "ir/print.h"
#include "ir/simplify.h"
#include "ir/walk.h"

namespace convmill::ir {
namespace {

Expr map_largest(const Expr& expr, const std::string& buffer, const std::function<bool(const Expr&)>& test,
                 const std::function<Expr(const Expr&)>& change) {
  const auto reads = [&](const Expr& node) {
    return node.as<Load>() != nullptr && node.as<Load>()->ref.buffer->name == buffer;
  };
  if (!any_node(expr, reads)) return expr;
  if (test(expr)) return change(expr);
  return map_children(expr, [&](const Expr& child) { return map_largest(child, buffer, test, change); });
}

}  // namespace

Window Window::of(std::string_view primitive, const Block& block, const Buffer& buffer, const Scope& scope,
                  const std::vector<size_t>& sparse_axes) {
  std::vector<std::pair<Ref, Scope>> uses;
  visit_scoped(block, scope, [&](const Stmt& stmt, const Scope& inner) {
    for (const Access& access : own_accesses(stmt)) {
      if (access.ref.buffer->name != buffer->name) continue;
      if (access.is_view) throw ScheduleError{primitive, "{} is an instruction's operand already", buffer->name};
      if (std::ranges::any_of(access.ref.indices, has_load))
        throw ScheduleError{primitive, "the index of {} is not known in advance", to_string(access.ref)};
      uses.emplace_back(access.ref, inner);
    }
  });

  const std::vector<Var> inside = loop_vars(block);
  Window window;
  for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
    Linear corner = Linear::of(uses.front().first.indices[axis]);
    corner.take([&](const Linear::Term& term) { return uses_any(term.atom, inside); });
    corner.constant = 0;
    Interval reach{INT64_MAX, INT64_MIN};
    for (const auto& [ref, inner] : uses) {
      const Interval offsets = Linear::of(ref.indices[axis]).add(corner, -1).bounds(inner);
      reach = {std::min(reach.low, offsets.low), std::max(reach.high, offsets.high)};
    }
    corner.add({{}, reach.low});
    int64_t step = std::ranges::count(sparse_axes, axis) > 0 ? 0 : 1;
    for (const auto& [ref, inner] : uses) {
      const Linear offset = Linear::of(ref.indices[axis]).add(corner, -1);
      step = std::gcd(step, offset.constant);
      for (const Linear::Term& term : offset.terms) step = std::gcd(step, term.factor);
    }
    window.corner.push_back(corner.to_expr(scope));
    window.steps.push_back(std::max<int64_t>(step, 1));
    window.shape.push_back((reach.high - reach.low) / window.steps.back() + 1);
  }
  return window;
}

Ref Window::to_copy(const Ref& element, const Buffer& copy) const {
  Ref moved{copy};
  for (size_t axis = 0; axis < corner.size(); ++axis)
    moved.indices.push_back((element.indices[axis] - corner[axis]) / steps[axis]);
  return moved;
}

Ref Window::to_original(std::span<const Var> indices, const Buffer& buffer) const {
  Ref element{buffer};
  for (size_t axis = 0; axis < corner.size(); ++axis)
    element.indices.push_back(corner[axis] + indices[axis] * steps[axis]);
  return element;
}

Block map_operands(Block block, const std::string& buffer, const std::function<bool(const Expr&)>& test,
                   const std::function<Expr(const Expr&)>& change) {
  return map_exprs(std::move(block), [&](const Expr& expr) { return map_largest(expr, buffer, test, change); });
}

std::optional<Expr> padding_of(const Block& block, const std::string& buffer) {
  std::optional<Expr> fill;
  const auto is_load = [](const Expr& expr) { return expr.as<Load>() != nullptr; };
  map_operands(block, buffer, is_load, [&](const Expr& read) {
    if (!fill) fill = read.as<Load>()->fill;
    return read;
  });
  return fill;
}

DType storage_type(std::string_view primitive, const Expr& value, const Staging& into) {
  const DType dtype = into.dtype.value_or(value.dtype());
  const auto* widening = as_op(value, Op::cast);
  const bool was_that =
      widening != nullptr && is_float(dtype) && widening->args[0].dtype() == dtype && size_of(dtype) == 2;
  if (dtype != value.dtype() && !was_that &&
      (is_float(dtype) || is_float(value.dtype()) || !Interval::of(dtype).contains(Scope{}.bounds(value))))
    throw ScheduleError{primitive, "{} may not fit in {}", to_string(value), name_of(dtype)};
  return dtype;
}

Block rewrite_allocs(Block block, const std::string& buffer, const std::function<Stmt(Alloc, const Scope&)>& change,
                     const Scope& scope) {
  for (Stmt& stmt : block) {
    if (auto* alloc = stmt.as<Alloc>(); alloc != nullptr && alloc->buffer->name == buffer) {
      stmt = change(std::move(*alloc), scope);
      continue;
    }
    const auto* loop = stmt.as<For>();
    for (Block* inner : blocks_of(stmt))
      *inner = rewrite_allocs(std::move(*inner), buffer, change, loop != nullptr ? scope.inside(*loop) : scope);
  }
  return block;
}

}  // namespace convmill::ir
