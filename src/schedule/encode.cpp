#include <algorithm>

#include "ir/print.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/known.h"
#include "schedule/unify.h"

namespace convmill::ir {
namespace {

/// What a nest reads of constants.
struct ConstantsRead {
  ConstantsRead(const For& loop, const Scope& scope) {
    visit_scoped({loop}, scope, [&](const Stmt& stmt, const Scope& inner) {
      for (const Access& access : own_accesses(stmt)) {
        if (!access.ref.buffer->data) continue;
        description += to_string(access.ref);
        for (const Var& var : vars_in(load(access.ref), inner)) {
          description += fmt::format(" {}", inner.bounds(var).high);
          if (scope.depth_of(var) > 0 && std::ranges::count(choosers, var) == 0) choosers.push_back(var);
        }
      }
    });
  }

  /// The outer loops that choose among them.
  std::vector<Var> choosers;
  /// The same for any two nests that read the same.
  std::string description;
};

/// A row for each iteration of the loops.
Array table_for(const For& loop, const Scope& scope, const Names& names, const std::vector<Var>& loops,
                const Operand& operand, const Encoder& encoder) {
  Shape extents;
  for (const Var& var : loops) extents.push_back(scope.bounds(var).high + 1);
  const int64_t length = element_count(operand.buffer->shape), rows = element_count(extents);
  const Shape strides = strides_of(extents);
  Array table{operand.buffer->dtype, {rows, length}};
  for (int64_t row = 0; row < rows; ++row) {
    Scope at = scope;
    for (size_t k = 0; k < loops.size(); ++k) {
      const int64_t index = row / strides[k] % extents[k];
      at = at.with(loops[k], {index, index});
    }
    const std::vector<int64_t> values = encoder(SiteNest{loop, at, names});
    if (std::ssize(values) > length) throw ScheduleError{"encode", "the table is longer than its operand"};
    for (int64_t k = 0; k < std::ssize(values); ++k) table.set_integer(row * length + k, values[k]);
  }
  return table;
}

Call matched_call(std::string_view primitive, const std::shared_ptr<const Instruction>& instruction, const For& loop,
                  const Scope& scope, const ByValue& by_value) {
  Match match = unify(*instruction, loop, scope, by_value);
  if (!match.mismatch.empty())
    throw ScheduleError{primitive, "{} does not do the loop {}: {}", instruction->name, loop.var.name, match.mismatch};
  return call_of(instruction, std::move(match.arguments));
}

}  // namespace

Schedule& Schedule::tensorize(const Site& site, const Generator& generate) {
  const Applying applying{*this, "tensorize", site};
  std::set<std::string> proven;
  rewrite("tensorize", site, [&](const For& loop, const Scope& scope) -> Block {
    const SiteNest nest{loop, scope, names_};
    return {matched_call("tensorize", generate(nest), nest.loop(), scope, {.proven = proven})};
  });
  return *this;
}

Schedule& Schedule::encode(const Site& site, const std::function<Encoding(const SiteNest&)>& generate) {
  const Applying applying{*this, "encode", site};
  std::set<std::string> proven;
  std::map<std::pair<std::string, Shape>, Buffer> tables;
  Schedule changed = *this;
  changed.rewrite("encode", site, [&](const For& loop, const Scope& scope) -> Block {
    const Encoding encoding = generate(SiteNest{loop, scope, names_});
    const std::vector<Operand>& operands = encoding.instruction->operands;
    const auto operand = std::ranges::find(operands, "table", [](const Operand& each) { return each.buffer->name; });
    if (operand == operands.end()) throw ScheduleError{"encode", "{} has no table", encoding.instruction->name};
    const ConstantsRead read{loop, scope};
    Expr row = 0;
    for (const Var& var : read.choosers) row = row * (scope.bounds(var).high + 1) + var;
    Buffer& table = tables[{read.description, operand->buffer->shape}];
    if (!table)
      table = changed.add_constant(std::string{encoded_prefix},
                                   table_for(loop, scope, names_, read.choosers, *operand, encoding.table));
    return {matched_call("encode", encoding.instruction, loop, scope,
                         {.proven = proven, .table = Ref{table, {simplify(row, scope), 0}}})};
  });
  return *this = std::move(changed.drop_unused_constants());
}

}  // namespace convmill::ir
