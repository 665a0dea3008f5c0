#include <algorithm>

#include "ir/print.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/copy.h"
#include "schedule/schedule.h"

namespace convmill::ir {
namespace {

/// A nest that only copies, in a form that does not depend on the names of its loops or the axes of its buffers.
struct FlatCopy {
  struct Side {
    std::string buffer;
    Linear offset;
    std::vector<Expr> conditions;

    bool operator==(const Side& other) const {
      const Linear gap = Linear{offset}.add(other.offset, -1);
      return buffer == other.buffer && gap.terms.empty() && gap.constant == 0 &&
             std::ranges::is_permutation(conditions, other.conditions);
    }
  };
  std::vector<Expr> extents;
  Side to, from;
  std::optional<Expr> fill;

  bool operator==(const FlatCopy&) const = default;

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
    return copy;
  }
};

}  // namespace

Schedule& Schedule::replace(const Site& site, const Call& call) {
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
    if (meant != FlatCopy::of({loop}, scope))
      throw ScheduleError{"replace", "{} does not do the loop {}", instruction.name, loop.var.name};
    return {call};
  });
}

}  // namespace convmill::ir
