#include "ir/walk.h"

#include <algorithm>

#include "ir/instruction.h"

namespace convmill::ir {
namespace {

template <class BlockType, class StmtType>
std::vector<BlockType*> inner_blocks(StmtType& stmt) {
  if (auto* loop = stmt.template as<For>()) return {&loop->body};
  if (auto* branch = stmt.template as<If>()) return {&branch->body, &branch->otherwise};
  if (auto* alloc = stmt.template as<Alloc>()) return {&alloc->body};
  return {};
}

/// Shows what a statement itself holds: expressions, and references that are not loads.
template <class StmtType, class OnExpr, class OnRef>
void visit_own_parts(StmtType& stmt, const OnExpr& on_expr, const OnRef& on_ref) {
  std::visit(
      [&](auto& node) {
        if constexpr (requires { node.extent; }) on_expr(node.extent);
        if constexpr (requires { node.condition; }) on_expr(node.condition);
        if constexpr (requires { node.target; }) on_ref(node.target);
        if constexpr (requires { node.value; }) on_expr(node.value);
        if constexpr (requires { node.arguments; }) {
          for (auto& argument : node.arguments) {
            if (auto* view = std::get_if<View>(&argument))
              on_ref(view->first);
            else
              on_expr(std::get<Expr>(argument));
          }
        }
      },
      stmt.kind);
}

void change_stmts(Block& block, const std::function<void(Stmt&)>& change) {
  for (Stmt& stmt : block) {
    change(stmt);
    for (Block* inner : blocks_of(stmt)) change_stmts(*inner, change);
  }
}

void add_loads(const Expr& expr, std::vector<Access>& found) {
  if (const auto* node = expr.as<Load>()) found.push_back({.ref = node->ref, .reads = true});
  for (const Expr& child : children(expr)) add_loads(child, found);
}

}  // namespace

std::vector<Block*> blocks_of(Stmt& stmt) { return inner_blocks<Block>(stmt); }
std::vector<const Block*> blocks_of(const Stmt& stmt) { return inner_blocks<const Block>(stmt); }

void visit_stmts(const Block& block, const std::function<void(const Stmt&)>& visit) {
  for (const Stmt& stmt : block) {
    visit(stmt);
    for (const Block* inner : blocks_of(stmt)) visit_stmts(*inner, visit);
  }
}

void change_own_exprs(Stmt& stmt, const std::function<Expr(const Expr&)>& change) {
  const auto on_expr = [&](Expr& expr) { expr = change(expr); };
  visit_own_parts(stmt, on_expr, [&](Ref& ref) { std::ranges::for_each(ref.indices, on_expr); });
}

Block map_exprs(Block block, const std::function<Expr(const Expr&)>& change) {
  change_stmts(block, [&](Stmt& stmt) { change_own_exprs(stmt, change); });
  return block;
}

std::vector<Access> own_accesses(const Stmt& stmt) {
  std::vector<Access> found;
  const auto on_expr = [&](const Expr& expr) { add_loads(expr, found); };
  visit_own_parts(stmt, on_expr, [&](const Ref& ref) { std::ranges::for_each(ref.indices, on_expr); });
  if (const auto* store = stmt.as<Store>()) found.push_back({.ref = store->target, .writes = true});
  if (const auto* reduce = stmt.as<Reduce>()) found.push_back({reduce->target, true, true, reduce->op});
  if (const auto* call = stmt.as<Call>()) {
    for (size_t k = 0; k < call->arguments.size(); ++k) {
      const Role role = call->instruction->operands[k].role;
      if (const auto* view = std::get_if<View>(&call->arguments[k]))
        found.push_back({.ref = view->first, .reads = role != Role::out, .writes = role != Role::in, .is_view = true});
    }
  }
  return found;
}

std::vector<Access> accesses(const Block& block) {
  std::vector<Access> found;
  visit_stmts(block, [&](const Stmt& stmt) { std::ranges::move(own_accesses(stmt), std::back_inserter(found)); });
  return found;
}

std::set<std::string> written_buffers(const Block& block) {
  std::set<std::string> names;
  for (const Stmt& stmt : block) {
    std::set<std::string> own;
    for (const Access& access : own_accesses(stmt))
      if (access.writes) own.insert(access.ref.buffer->name);
    for (const Block* inner : blocks_of(stmt)) own.merge(written_buffers(*inner));
    if (const auto* alloc = stmt.as<Alloc>()) own.erase(alloc->buffer->name);
    names.merge(own);
  }
  return names;
}

bool touches(const Block& block, const std::string& buffer) {
  return std::ranges::any_of(accesses(block), [&](const Access& access) { return access.ref.buffer->name == buffer; });
}

Block map_refs(Block block, const std::string& buffer, const std::function<Ref(const Ref&)>& change) {
  const auto change_load = [&](const Expr& expr) {
    const auto* node = expr.as<Load>();
    if (node == nullptr || node->ref.buffer->name != buffer) return expr;
    return load(change(node->ref), node->checked, node->fill);
  };
  change_stmts(block, [&](Stmt& stmt) {
    change_own_exprs(stmt, [&](const Expr& expr) { return map_nodes(expr, change_load); });
    visit_own_parts(
        stmt, [](Expr&) {},
        [&](Ref& ref) {
          if (ref.buffer->name == buffer) ref = change(ref);
        });
  });
  return block;
}

Block substitute(Block block, const Var& var, const Expr& value) {
  return map_exprs(std::move(block), [&](const Expr& expr) { return substitute(expr, var, value); });
}

std::vector<const For*> perfect_nest(const Stmt& stmt) {
  std::vector<const For*> loops;
  for (const For* loop = stmt.as<For>(); loop != nullptr;
       loop = loop->body.size() == 1 ? loop->body[0].as<For>() : nullptr)
    loops.push_back(loop);
  return loops;
}

std::vector<Var> loop_vars(const Block& block) {
  std::vector<Var> vars;
  visit_stmts(block, [&](const Stmt& stmt) {
    if (const auto* loop = stmt.as<For>()) vars.push_back(loop->var);
  });
  return vars;
}

bool uses_any(const Expr& expr, std::span<const Var> vars) {
  return any_node(expr, [&](const Expr& node) {
    return node.as<Var>() != nullptr && std::ranges::find(vars, *node.as<Var>()) != vars.end();
  });
}

}  // namespace convmill::ir
