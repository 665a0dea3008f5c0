#include <algorithm>
#include <ranges>

#include "ir/print.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/copy.h"
#include "schedule/window.h"

namespace convmill::ir {
namespace {

/// A buffer whose axes are made of a block's loops, and the loops that go over it.
class Tile {
 public:
  Tile(std::string_view primitive, const Block& block, const Axes& axes, const Staging& into, DType dtype)
      : primitive_{primitive}, inside_{loop_vars(block)}, vars_{numbered(into.name, axes.size())} {
    Shape shape;
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      Expr index = 0;
      int64_t stride = 1;
      for (const Var& var : std::views::reverse(axes[axis])) {
        const int64_t extent = extent_of(block, var);
        digits_.emplace_back(var, vars_[axis] / stride % extent);
        index = index + var * stride;
        stride *= extent;
      }
      shape.push_back(stride);
      element.indices.push_back(index);
    }
    element.buffer = make_buffer(into.name, dtype, shape, into.memory);
  }

  /// A nest over the whole tile, from what the block does with `element`.
  Block each(Block body) const {
    body = map_refs(std::move(body), element.buffer->name,
                    [&](const Ref&) { return Ref{element.buffer, as_indices(vars_)}; });
    for (const auto& [var, digit] : digits_) body = substitute(std::move(body), var, digit);
    return nest(vars_, element.buffer->shape, map_exprs(std::move(body), [&](const Expr& expr) {
                  if (uses_any(expr, inside_))
                    throw ScheduleError{primitive_, "{} depends on a loop that is in no axis", to_string(expr)};
                  return expr;
                }));
  }

  /// Requires that the axes' loops lie round every use of the tile in the block.
  void check_uses(const Block& block) const {
    visit_scoped(block, {}, [&](const Stmt& stmt, const Scope& scope) {
      for (const Access& access : own_accesses(stmt))
        for (const auto& [var, digit] : digits_)
          if (access.ref.buffer == element.buffer && scope.depth_of(var) == 0)
            throw ScheduleError{primitive_, "the access does not lie inside {}", var.name};
    });
  }

  /// As the block's own loops reach it.
  Ref element;

 private:
  int64_t extent_of(const Block& block, const Var& var) const {
    std::vector<Expr> extents;
    visit_stmts(block, [&](const Stmt& stmt) {
      if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->var == var) extents.push_back(loop->extent);
    });
    if (extents.size() != 1 || !as_integer(extents[0]))
      throw ScheduleError{primitive_, "there is not exactly one loop {}, of constant extent", var.name};
    return *as_integer(extents[0]);
  }

  std::string_view primitive_;
  std::vector<Var> inside_, vars_;
  std::vector<std::pair<Var, Expr>> digits_;
};

/// Whether the block reads `buffer` under a condition, at an index that might otherwise lie outside it.
bool relies_on_condition(const Block& block, const std::string& buffer, const Scope& scope) {
  bool relies = false;
  visit_scoped(block, scope, [&](const Stmt& branch, const Scope& outer) {
    if (branch.as<If>() == nullptr) return;
    visit_scoped({branch}, outer, [&](const Stmt& stmt, const Scope& inner) {
      for (const Access& access : own_accesses(stmt))
        for (int axis = 0; access.ref.buffer->name == buffer && axis < std::ssize(access.ref.indices); ++axis)
          relies |= !is_constant(simplify(is_inside(access.ref, axis), inner), 1);
    });
  });
  return relies;
}

bool is_copied(const Expr& expr) { return Copied::of(expr, {}).has_value(); }

/// Repeats round each read of `buffer` the conditions that it lies under, so that it can leave them.
Block with_own_conditions(Block block, const std::string& buffer) {
  for (Stmt& stmt : block) {
    for (Block* inner : blocks_of(stmt)) *inner = with_own_conditions(std::move(*inner), buffer);
    auto* branch = stmt.as<If>();
    if (branch == nullptr) continue;
    if (touches(branch->otherwise, buffer) || (has_load(branch->condition) && touches(branch->body, buffer)))
      throw ScheduleError{"gather", "{} is read under a condition that cannot be copied", buffer};
    branch->body = map_operands(std::move(branch->body), buffer, is_copied, [&](const Expr& read) {
      return select(branch->condition, read, Copied::of(read, {}).value().fill.value_or(0));
    });
  }
  return block;
}

/// Sends the one store to `buffer` to `element` instead, and adds to `back` the copy from there, under the conditions
/// that the store was under.
void redirect(Block& block, const std::string& buffer, const Ref& element, const Scope& scope, Block& back) {
  const std::optional<Guarded> guarded = Guarded::of(block, scope);
  const Store* store = guarded ? guarded->step.as<Store>() : nullptr;
  if (store != nullptr && store->target.buffer->name == buffer) {
    append(back, under(guarded->conditions, {Store{store->target, load(element)}}));
    block = under(guarded->conditions, {Store{element, store->value}});
    return;
  }
  for (Stmt& stmt : block) {
    const auto* loop = stmt.as<For>();
    if (loop != nullptr || stmt.as<Alloc>() != nullptr)
      redirect(*blocks_of(stmt)[0], buffer, element, loop != nullptr ? scope.inside(*loop) : scope, back);
  }
}

}  // namespace

Staged Schedule::gather(const std::string& buffer, const Site& site, const Axes& axes, const Staging& into) {
  const Applying applying{*this, "gather", buffer, site, axes, into};
  require_new_buffer("gather", into.name);
  const DType dtype = this->buffer(buffer)->dtype;
  for (const std::vector<Var>& loops : axes) require_loops("gather", loops);
  rewrite("gather", site, [&](For loop, const Scope& scope) -> Block {
    if (written_buffers(loop.body).contains(buffer))
      throw ScheduleError{"gather", "{} is written inside {}", buffer, loop.var.name};
    if (relies_on_condition(loop.body, buffer, scope.inside(loop)))
      loop.body = with_own_conditions(std::move(loop.body), buffer);
    const Tile tile{"gather", loop.body, axes, into, dtype};
    std::optional<Expr> value;
    Block rest = map_operands(std::move(loop.body), buffer, is_copied, [&](const Expr& operand) {
      if (value.value_or(operand) != operand) throw ScheduleError{"gather", "{} is read in two ways", buffer};
      value = operand;
      return load(tile.element);
    });
    if (!value || touches(rest, buffer)) throw ScheduleError{"gather", "{} is not read by plain loads", buffer};
    tile.check_uses(rest);
    loop.body = {Alloc{tile.element.buffer, tile.each({Store{tile.element, *value}})}};
    append(loop.body[0].as<Alloc>()->body, std::move(rest));
    return {std::move(loop)};
  });
  return add_copy(into.name, axes.size());
}

Staged Schedule::scatter(const std::string& buffer, const Site& site, const Axes& axes, const Staging& into) {
  const Applying applying{*this, "scatter", buffer, site, axes, into};
  require_new_buffer("scatter", into.name);
  const DType dtype = this->buffer(buffer)->dtype;
  for (const std::vector<Var>& loops : axes) require_loops("scatter", loops);
  rewrite("scatter", site, [&](For loop, const Scope& scope) -> Block {
    const Tile tile{"scatter", loop.body, axes, into, dtype};
    Block back;
    redirect(loop.body, buffer, tile.element, scope.inside(loop), back);
    if (back.size() != 1 || touches(loop.body, buffer))
      throw ScheduleError{"scatter", "one store is not all that touches {}", buffer};
    tile.check_uses(loop.body);
    append(loop.body, tile.each(std::move(back)));
    loop.body = {Alloc{tile.element.buffer, std::move(loop.body)}};
    return {std::move(loop)};
  });
  return add_copy(into.name, axes.size());
}

}  // namespace convmill::ir
