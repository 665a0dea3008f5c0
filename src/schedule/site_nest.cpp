#include "schedule/site_nest.h"

#include <algorithm>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/copy.h"
#include "schedule/known.h"
#include "schedule/schedule.h"

namespace convmill::ir {
namespace {

/// The first part of the block that only copies from a buffer other than one of its own.
std::optional<Copied> first_copied(const Block& block, const Scope& scope) {
  std::set<std::string> written;
  for (const Access& access : accesses(block))
    if (access.writes) written.insert(access.ref.buffer->name);
  std::optional<Copied> found;
  const auto is_first = [&](const Expr& node) {
    std::optional<Copied> copied = found ? std::nullopt : Copied::of(node, scope);
    if (copied && !written.contains(copied->source.buffer->name)) found = std::move(copied);
    return found.has_value();
  };
  map_exprs(block, [&](const Expr& expr) { return any_node(expr, is_first), expr; });
  return found;
}

Expr at_first_iteration(Expr expr, const Scope& scope, const std::vector<Var>& except = {}) {
  for (const Var& var : vars_in(expr, scope))
    if (std::ranges::count(except, var) == 0) expr = substitute(expr, var, scope.bounds(var).low);
  return expr;
}

}  // namespace

SiteNest::SiteNest(const For& loop, const Scope& scope, const Names& names)
    : loop_{loop}, scope_{scope.inside(loop)}, names_{names} {
  visit_stmts(loop.body, [&](const Stmt& stmt) {
    if (const auto* inner = stmt.as<For>()) scope_ = scope_.inside(*inner);
  });
  // Taps may straddle a small image, which no bounds can tell.
  const std::function<Expr(const Expr&)> settle = [&](const Expr& expr) {
    const std::optional<Copied> copied = Copied::of(expr, scope_);
    if (!copied) return map_children(expr, settle);
    const Expr inside = all_of(copied->conditions);
    return copied->fill && is_known(inside) && always_equal(inside, integer(DType::boolean, 0), scope_)
               ? copied->fill.value()
               : expr;
  };
  loop_.body = map_exprs(std::move(loop_.body), settle);
}

int64_t SiteNest::extent(const Var& var) const {
  names_.require_loop("tensorize", var);
  std::optional<int64_t> found;
  visit_stmts({loop_}, [&](const Stmt& stmt) {
    if (const auto* inner = stmt.as<For>(); inner != nullptr && inner->var == var) found = as_integer(inner->extent);
  });
  if (!found) throw ScheduleError{"tensorize", "there is no loop {} of constant extent", var.name};
  return *found;
}

int64_t SiteNest::stride(const Buffer& buffer, const Var& var) const {
  names_.require_loop("tensorize", var);
  for (const Access& access : accesses(loop_.body))
    if (buffer && access.ref.buffer->name == buffer->name) return flat_offset(access.ref, scope_).factor_of(var);
  return 0;
}

Buffer SiteNest::target() const {
  Buffer last;
  for (const Access& access : accesses(loop_.body))
    if (access.writes) last = access.ref.buffer;
  return last;
}

Buffer SiteNest::source() const {
  const std::optional<Copied> copied = first_copied(loop_.body, scope_);
  return copied ? copied->source.buffer : nullptr;
}

Strip SiteNest::strip(const Var& var) const {
  const int64_t length = extent(var);
  std::optional<Copied> copied = first_copied(loop_.body, scope_);
  if (!copied) return {.before = length};
  std::erase_if(copied->conditions, [&](const Expr& condition) { return !uses(condition, var); });
  const Array inside = values_of(at_first_iteration(all_of(copied->conditions), scope_, {var}), {{var}}, scope_);
  Strip strip;
  for (int64_t at = 0; at < length; ++at)
    ++(inside.integer(at) != 0 ? strip.count : strip.count > 0 ? strip.after : strip.before);
  return strip;
}

Expr SiteNest::last_value() const {
  Expr value = 0;
  visit_stmts(loop_.body, [&](const Stmt& stmt) {
    if (const auto* store = stmt.as<Store>()) value = store->value;
  });
  return value;
}

Expr SiteNest::padding() const {
  const std::function<Expr(const Expr&)> outside = [&](const Expr& expr) {
    const std::optional<Copied> copied = Copied::of(expr, scope_);
    return copied ? copied->fill.value_or(expr) : map_children(expr, outside);
  };
  const Expr value = outside(last_value());
  return has_load(value) ? cast(value.dtype(), 0) : simplify(at_first_iteration(value, scope_));
}

std::vector<int64_t> SiteNest::flat_weights(const Var& rows) const {
  names_.require_loop("encode", rows);
  std::vector<Var> vars;
  std::optional<Expr> factor;
  visit_stmts(loop_.body, [&](const Stmt& stmt) {
    if (factor) return;
    if (stmt.as<Store>() != nullptr) vars = {rows};
    if (stmt.as<For>() != nullptr) vars.push_back(stmt.as<For>()->var);
    if (stmt.as<Reduce>() != nullptr) factor = children(stmt.as<Reduce>()->value).back();
  });
  if (!factor || !is_known(*factor)) throw ScheduleError{"encode", "{} has no constant weights", loop_.var.name};
  const Array values = values_of(at_first_iteration(*factor, scope_, vars), vars, scope_);
  std::vector<int64_t> all(values.size());
  for (int64_t at = 0; at < std::ssize(all); ++at) all[at] = values.integer(at);
  return all;
}

Matrix SiteNest::weights(const Var& rows) const {
  std::vector<int64_t> all = flat_weights(rows);
  const int64_t pitch = std::ssize(all) / extent(rows);
  return [pitch, all = std::move(all)](int64_t row, int64_t column) { return all[row * pitch + column]; };
}

Matrix SiteNest::constant(const std::string& buffer) const {
  for (const Access& access : accesses(loop_.body)) {
    const BufferInfo& read = *access.ref.buffer;
    if (read.name != buffer || !read.data) continue;
    const int64_t first = as_integer(simplify(at_first_iteration(access.ref.indices[0], scope_))).value();
    return [first, pitch = read.shape.back(), elements = *read.data](int64_t row, int64_t column) {
      return elements.integer((first + row) * pitch + column);
    };
  }
  return {};
}

}  // namespace convmill::ir
