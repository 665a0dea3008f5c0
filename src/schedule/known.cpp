#include "schedule/known.h"

#include <algorithm>
#include <numeric>

#include "ir/interpret.h"
#include "ir/simplify.h"

namespace convmill::ir {

bool is_known(const Expr& expr) {
  return !any_node(expr,
                   [](const Expr& node) { return node.as<Load>() != nullptr && !node.as<Load>()->ref.buffer->data; });
}

std::vector<Var> vars_in(const Expr& expr, const Scope& scope) {
  std::vector<Var> vars;
  any_node(expr, [&](const Expr& node) {
    if (const auto* var = node.as<Var>(); var != nullptr && std::ranges::count(vars, *var) == 0) vars.push_back(*var);
    return false;
  });
  std::ranges::sort(vars, {}, [&](const Var& var) { return scope.depth_of(var); });
  return vars;
}

Array values_of(const Expr& expr, std::span<const Var> vars, const Scope& scope) {
  Shape shape;
  for (const Var& var : vars) shape.push_back(scope.bounds(var).high + 1);
  const Expr anywhere = map_nodes(expr, [](const Expr& node) {
    const auto* read = node.as<Load>();
    if (read == nullptr) return node;
    std::vector<int> axes(read->ref.indices.size());
    std::iota(axes.begin(), axes.end(), 0);
    return load(read->ref, axes, read->fill);
  });
  Array values{expr.dtype(), shape};
  const Ref element{make_buffer("#values", expr.dtype(), shape), as_indices(vars)};
  interpret(nest(vars, shape, {Store{element, anywhere}}), {{element.buffer->name, values}});
  return values;
}

bool always_equal(const Expr& a, const Expr& b, const Scope& scope) {
  if (a == b) return true;
  const std::vector<Var> vars = vars_in(less(a, b), scope);
  return values_of(a, vars, scope) == values_of(b, vars, scope);
}

}  // namespace convmill::ir
