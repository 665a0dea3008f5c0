#pragma once

#include <functional>
#include <set>
#include <string>

#include "ir/stmt.h"

/// Ways to look through statements, and to make changed copies of them.
namespace convmill::ir {

/// The blocks directly inside a statement.
std::vector<Block*> blocks_of(Stmt& stmt);
std::vector<const Block*> blocks_of(const Stmt& stmt);

/// Shows every statement, outermost first.
void visit_stmts(const Block& block, const std::function<void(const Stmt&)>& visit);

/// Changes a statement's own expressions, each as a whole: extents, conditions, indices, values and arguments.
void change_own_exprs(Stmt& stmt, const std::function<Expr(const Expr&)>& change);
/// The same for every statement in a block.
Block map_exprs(Block block, const std::function<Expr(const Expr&)>& change);

/// One place where a statement touches a buffer.
struct Access {
  Ref ref;
  bool reads = false, writes = false;
  /// Set if it is the target of a Reduce.
  std::optional<Op> reduction;
  /// Set if it is an instruction's operand, which reaches beyond `ref`.
  bool is_view = false;
};
/// Those of the statement itself, and not of the blocks inside it.
std::vector<Access> own_accesses(const Stmt& stmt);
std::vector<Access> accesses(const Block& block);
/// The names of the buffers that a block writes, other than those that it allocates.
std::set<std::string> written_buffers(const Block& block);
bool touches(const Block& block, const std::string& buffer);

/// Changes every reference to the named buffer: in loads, targets and views.
Block map_refs(Block block, const std::string& buffer, const std::function<Ref(const Ref&)>& change);

Block substitute(Block block, const Var& var, const Expr& value);
/// The statement, if it is a loop, and each loop that is the whole body of the one before.
std::vector<const For*> perfect_nest(const Stmt& stmt);
/// The variables of all the loops in a block.
std::vector<Var> loop_vars(const Block& block);
bool uses_any(const Expr& expr, std::span<const Var> vars);

}  // namespace convmill::ir
