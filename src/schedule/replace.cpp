#include <algorithm>

#include "ir/print.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/copy.h"

namespace convmill::ir {
namespace {

/// Whether an expression always has this value. Quotients have many forms, so where the simplifier cannot tell, the
/// values of its variables are tried, if they are few.
bool is_always(const Expr& given, int64_t value, const Scope& scope, int64_t most_tries = 1 << 16) {
  const Expr expr = simplify(given, scope);
  std::optional<Var> var;
  any_node(expr, [&](const Expr& node) { return node.as<Var>() != nullptr && (var = *node.as<Var>()).has_value(); });
  if (!var) return as_integer(expr) == value;
  const auto [low, high] = scope.bounds(*var);
  for (int64_t at = low; at <= high; ++at)
    if (high - low >= most_tries || !is_always(expr, value, scope.with(*var, {at, at}), most_tries / (high - low + 1)))
      return false;
  return true;
}

/// Whether each of the conditions is among the others, or always holds.
bool follow_from(const std::vector<Expr>& conditions, const std::vector<Expr>& others, const Scope& scope) {
  return std::ranges::all_of(conditions, [&](const Expr& condition) {
    const auto is_same = [&](const Expr& other) {
      const auto *a = condition.as<Apply>(), *b = other.as<Apply>();
      return a != nullptr && b != nullptr && a->op == b->op && a->args[0].dtype() == DType::int32 &&
             b->args[0].dtype() == DType::int32 && (a->op == Op::less || a->op == Op::less_equal) &&
             is_always(a->args[0] - a->args[1] - (b->args[0] - b->args[1]), 0, scope);
    };
    return std::ranges::count(others, condition) > 0 || std::ranges::any_of(others, is_same) ||
           is_always(condition, 1, scope);
  });
}

/// A nest that only copies, in a form that does not depend on the names of its loops or the axes of its buffers.
struct FlatCopy {
  struct Side {
    std::string buffer;
    Linear offset;
    std::vector<Expr> conditions;

    bool equals(const Side& other, const Scope& scope) const {
      return buffer == other.buffer && is_always(Linear{offset}.add(other.offset, -1).to_expr(scope), 0, scope) &&
             follow_from(conditions, other.conditions, scope) && follow_from(other.conditions, conditions, scope);
    }
  };
  std::vector<Expr> extents;
  Side to, from;
  std::optional<Expr> fill;
  /// Inside its loops.
  Scope inside;

  bool equals(const FlatCopy& other) const {
    return extents == other.extents && (!fill || !other.fill || fill == other.fill) && to.equals(other.to, inside) &&
           from.equals(other.from, inside);
  }

  static FlatCopy of(Block block, Scope scope) {
    FlatCopy copy;
    while (block.size() == 1 && block[0].as<For>() != nullptr) {
      For loop = std::move(*block[0].as<For>());
      const Var own{fmt::format("#{}", copy.extents.size())};
      copy.extents.push_back(loop.extent);
      block = substitute(std::move(loop.body), loop.var, own);
      scope = scope.inside({own, loop.extent});
    }
    const std::optional<Guarded> guarded = Guarded::of(simplify(block, scope), scope);
    const Store* store = guarded ? guarded->step.as<Store>() : nullptr;
    const std::optional<Copied> copied = store != nullptr ? Copied::of(store->value, scope) : std::nullopt;
    if (!copied) throw ScheduleError{"replace", "`{}` is not a copy", to_string(block)};
    copy.to = {store->target.buffer->name, flat_offset(store->target, scope), guarded->conditions};
    copy.from = {copied->source.buffer->name, flat_offset(copied->source, scope), copied->conditions};
    if (!copied->conditions.empty()) copy.fill = copied->fill;
    copy.inside = std::move(scope);
    return copy;
  }
};

}  // namespace

Schedule& Schedule::replace(const Site& site, const Call& call) {
  const Applying applying{*this, "replace", site, call.instruction->name};
  return rewrite("replace", site, [&](const For& loop, const Scope& scope) -> Block {
    const Instruction& instruction = *call.instruction;
    const auto argument_for = [&](const std::string& name) -> const Argument& {
      const auto operand = std::ranges::find(
          instruction.operands, name, [](const Operand& each) -> const std::string& { return each.buffer->name; });
      return call.arguments.at(operand - instruction.operands.begin());
    };
    const auto pass_scalar = [&](const Expr& node) {
      const auto* read = node.as<Load>();
      return read != nullptr && read->ref.indices.empty() ? std::get<Expr>(argument_for(read->ref.buffer->name)) : node;
    };
    FlatCopy meant = FlatCopy::of(
        map_exprs(instruction.meaning, [&](const Expr& expr) { return map_nodes(expr, pass_scalar); }), scope);
    for (FlatCopy::Side* side : {&meant.to, &meant.from}) {
      const Ref& first = std::get<View>(argument_for(side->buffer)).first;
      side->buffer = first.buffer->name;
      side->offset.add(flat_offset(first, scope));
    }
    if (!meant.equals(FlatCopy::of({loop}, scope)))
      throw ScheduleError{"replace", "{} does not do the loop {}", instruction.name, loop.var.name};
    return {call};
  });
}

}  // namespace convmill::ir
