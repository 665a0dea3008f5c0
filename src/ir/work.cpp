#include "ir/work.h"

#include <algorithm>

#include "ir/walk.h"
#include "support/overloaded.h"

namespace convmill::ir {
namespace {

int64_t steps_of(const For& loop, const Scope& scope) {
  const int64_t extent = scope.bounds(loop.extent).high;
  bool is_uneven = false;
  visit_stmts(loop.body, [&](const Stmt& stmt) {
    is_uneven |= stmt.as<For>() != nullptr && uses(stmt.as<For>()->extent, loop.var);
  });
  if (!is_uneven) return extent * plain_steps(loop.body, scope.inside(loop));
  int64_t steps = 0;
  for (int64_t at = 0; at < extent; ++at) steps += plain_steps(loop.body, scope.with(loop.var, {at, at}));
  return steps;
}

}  // namespace

int64_t plain_steps(const Block& block, const Scope& scope) {
  const Overloaded count{
      [&](const For& loop) { return steps_of(loop, scope); },
      [&](const If& branch) { return std::max(plain_steps(branch.body, scope), plain_steps(branch.otherwise, scope)); },
      [&](const Alloc& alloc) { return plain_steps(alloc.body, scope); }, [](const Call&) -> int64_t { return 0; },
      [](const auto&) -> int64_t { return 1; }};
  int64_t steps = 0;
  for (const Stmt& stmt : block) steps += std::visit(count, stmt.kind);
  return steps;
}

}  // namespace convmill::ir
