#include "schedule/schedule.h"

#include <algorithm>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"

namespace convmill::ir {
namespace {

Buffer find_buffer(const Kernel& kernel, const std::string& name) {
  Buffer found;
  for (const Buffer& parameter : kernel.parameters)
    if (parameter->name == name) found = parameter;
  visit_stmts(kernel.body, [&](const Stmt& stmt) {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc != nullptr && alloc->buffer->name == name && (!found || alloc->buffer->bytes() >= found->bytes()))
      found = alloc->buffer;
  });
  return found;
}

Block rewrite_loops(Block block, const Scope& scope, const Site& site,
                    const std::function<Block(For, const Scope&)>& change) {
  Block result;
  for (Stmt& stmt : block) {
    auto* loop = stmt.as<For>();
    if (loop != nullptr && loop->var == site.loop && (!site.outer || scope.depth_of(*site.outer) > 0)) {
      append(result, simplify(change(std::move(*loop), scope), scope));
      continue;
    }
    for (Block* inner : blocks_of(stmt))
      *inner = rewrite_loops(std::move(*inner), loop != nullptr ? scope.inside(*loop) : scope, site, change);
    result.push_back(std::move(stmt));
  }
  return result;
}

}  // namespace

Schedule::Schedule(Kernel kernel) : kernel_{std::move(kernel)} {
  names_.add(kernel_);
  kernel_.body = simplify(std::move(kernel_.body));
  if (!kernel_.plain) kernel_.plain = std::make_shared<const Kernel>(kernel_);
}

Buffer Schedule::buffer(const std::string& name) const {
  Buffer found = find_buffer(kernel_, name);
  if (found) return found;
  names_.require_buffer(kernel_.name, name);
  throw ScheduleError{kernel_.name, "nothing is left of the buffer {}", name};
}

Schedule& Schedule::rewrite(std::string_view primitive, const Site& site,
                            const std::function<Block(For, const Scope&)>& change) {
  names_.require_loop(primitive, site.loop);
  if (site.outer) names_.require_loop(primitive, *site.outer);
  bool found = false;
  Names names = names_;
  Block body = rewrite_loops(kernel_.body, {}, site, [&](For loop, const Scope& scope) {
    found = true;
    Block changed = change(std::move(loop), scope);
    names.add(changed);
    return changed;
  });
  if (!found)
    throw ScheduleError{primitive, "nothing is left of the loop {}{}", site.loop.name,
                        site.outer ? " inside " + site.outer->name : ""};
  kernel_.body = std::move(body);
  names.add(kernel_);
  names_ = std::move(names);
  return *this;
}

Staged Schedule::add_copy(const std::string& name, size_t rank) {
  Staged copy{.buffer = name, .loops = numbered(name, rank)};
  names_.add_buffer(name);
  for (const Var& loop : copy.loops) names_.add(loop);
  return copy;
}

Schedule& Schedule::retire(const Site& site) {
  if (!site.outer && std::ranges::count(loop_vars(kernel_.body), site.loop) == 0) names_.remove(site.loop);
  return *this;
}

void Schedule::require_loops(std::string_view primitive, std::span<const Var> loops) const {
  for (const Var& loop : loops) names_.require_loop(primitive, loop);
}

void Schedule::derive(const std::vector<Var>& made, const std::vector<Var>& sources) {
  if (parallel_.empty()) return;
  const std::vector<Var> present = loop_vars(kernel_.body);
  const bool inherits = std::ranges::all_of(sources, [&](const Var& var) { return parallel_.contains(var.name); });
  for (const Var& var : made) {
    if (!inherits)
      parallel_.erase(var.name);
    else if (std::ranges::count(present, var) == 0)
      parallel_.insert(var.name);
  }
}

Buffer Schedule::add_constant(const std::string& stem, const Array& elements) {
  for (const Buffer& parameter : kernel_.parameters)
    if (parameter->name.starts_with(stem) && parameter->data == elements) return parameter;
  int number = 0;
  while (find_buffer(kernel_, stem + std::to_string(number))) ++number;
  names_.add_buffer(stem + std::to_string(number));
  return kernel_.parameters.emplace_back(make_constant(stem + std::to_string(number), elements));
}

Schedule& Schedule::drop_unused_constants() {
  const Applying applying{*this, "drop_unused_constants"};
  std::set<std::string> used;
  for (const Access& access : accesses(kernel_.body)) used.insert(access.ref.buffer->name);
  std::erase_if(kernel_.parameters, [&](const Buffer& each) { return each->data && !used.contains(each->name); });
  return *this;
}

void Schedule::require_new_buffer(std::string_view primitive, const std::string& name) const {
  if (find_buffer(kernel_, name)) throw ScheduleError{primitive, "there is a buffer {} already", name};
}

}  // namespace convmill::ir
