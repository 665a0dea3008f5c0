#include <algorithm>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/window.h"

namespace convmill::ir {
namespace {

/// The indices at which the producer writes, each of which must be a constant or one of its outer loops' variables.
std::vector<Expr> produced_indices(const Stmt& producer, const Block& consumers, const Buffer& buffer) {
  if (written_buffers({producer}) != std::set{buffer->name} || written_buffers(consumers).contains(buffer->name))
    throw ScheduleError{"compute_at", "{} is not filled by a first statement that does nothing else", buffer->name};
  const std::set<std::string> changed = written_buffers(consumers);
  std::optional<Ref> element;
  for (const Access& access : accesses({producer})) {
    const std::string& name = access.ref.buffer->name;
    if (changed.contains(name))
      throw ScheduleError{"compute_at", "{} is made from {}, which changes later", buffer->name, name};
    if (name != buffer->name) continue;
    if (access.is_view || (element && *element != access.ref))
      throw ScheduleError{"compute_at", "{} is not filled one element at a time", buffer->name};
    element = access.ref;
  }
  return element.value_or(Ref{}).indices;
}

/// Limits the producer's loops to the window, crossing off each index that it has dealt with.
Block limit(const Block& producer, std::vector<Expr> indices, const Window& window) {
  if (std::ranges::all_of(indices, [](const Expr& index) { return as_integer(index).has_value(); })) return producer;
  const For* loop = producer.size() == 1 ? producer[0].as<For>() : nullptr;
  if (loop != nullptr && is_constant(loop->extent, 1)) return limit(loop->body, indices, window);
  const auto index = loop != nullptr ? std::ranges::find(indices, Expr{loop->var}) : indices.end();
  if (index == indices.end()) throw ScheduleError{"compute_at", "the producer's outer loops are not its buffer's axes"};
  const size_t axis = index - indices.begin();
  *index = 0;
  const Expr at = window.corner[axis] + loop->var;
  const If exists{both(less_equal(0, at), less(at, loop->extent)),
                  substitute(limit(loop->body, indices, window), loop->var, at)};
  return {For{loop->var, window.shape[axis], {exists}}};
}

}  // namespace

Schedule& Schedule::compute_at(const std::string& buffer, const Site& site) {
  const Applying applying{*this, "compute_at", buffer, site};
  if (this->buffer(buffer)->memory == main_memory) throw ScheduleError{"compute_at", "{} is a parameter", buffer};
  names_.require_loop("compute_at", site.loop);
  int allocations = 0;
  std::optional<Alloc> whole;
  Schedule changed = *this;
  changed.kernel_.body = rewrite_allocs(kernel_.body, buffer, [&](const Alloc& alloc, const Scope&) {
    ++allocations;
    whole = alloc;
    return If{integer(DType::boolean, 1), {alloc.body.begin() + 1, alloc.body.end()}};
  });
  if (allocations != 1 || !whole) throw ScheduleError{"compute_at", "{} is allocated in several places", buffer};
  const Stmt& producer = whole->body.front();
  const Block consumers{whole->body.begin() + 1, whole->body.end()};
  const std::vector<Expr> indices = produced_indices(producer, consumers, whole->buffer);
  if (std::ranges::count(loop_vars(consumers), site.loop) == 0)
    throw ScheduleError{"compute_at", "{} is not read in a loop {}", buffer, site.loop.name};

  const auto count_uses = [&](const Block& block) {
    return std::ranges::count_if(accesses(block),
                                 [&](const Access& access) { return access.ref.buffer->name == buffer; });
  };
  auto uses_left = count_uses(consumers);
  changed.rewrite("compute_at", site, [&](For loop, const Scope& scope) -> Block {
    if (!touches(loop.body, buffer)) return {std::move(loop)};
    uses_left -= count_uses(loop.body);
    const Scope inner = scope.inside(loop);
    const Window window = Window::of("compute_at", loop.body, whole->buffer, inner);
    for (size_t axis = 0; axis < indices.size(); ++axis)
      if (as_integer(indices[axis]) && (window.shape[axis] != 1 || window.corner[axis] != indices[axis]))
        throw ScheduleError{"compute_at", "the loop reads elements of {} that were never written", buffer};
    const Buffer part = make_buffer(buffer, whole->buffer->dtype, window.shape, whole->buffer->memory);
    for (const Var& var : loop_vars({producer}))
      if (inner.depth_of(var) > 0) throw ScheduleError{"compute_at", "the producer has a loop {} too", var.name};
    Block body = limit({producer}, indices, window);
    if (padding_of(loop.body, buffer))
      throw ScheduleError{"compute_at", "the loop reads the padding of {}; stage it first", buffer};
    append(body, std::move(loop.body));
    loop.body = {
        Alloc{part, map_refs(std::move(body), buffer, [&](const Ref& ref) { return window.to_copy(ref, part); })}};
    return {std::move(loop)};
  });
  if (uses_left != 0) throw ScheduleError{"compute_at", "{} is also read outside {}", buffer, site.loop.name};
  kernel_.body = simplify(changed.kernel_.body);
  return *this;
}

}  // namespace convmill::ir
