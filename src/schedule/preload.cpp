#include <utility>

#include "ir/walk.h"
#include "schedule/applying.h"

namespace convmill::ir {

PreloadLoops Schedule::preload(std::string_view prefix, const Site& site) {
  const Applying applying{*this, "preload", prefix, site};
  names_.require_buffer_prefix("preload", prefix);
  const std::vector<Var> copy = numbered("preload", 2);
  rewrite("preload", site, [&](For loop, const Scope&) -> Block {
    const std::vector<Var> inside = loop_vars(loop.body);
    for (const Access& access : accesses(loop.body)) {
      const Buffer& whole = access.ref.buffer;
      if (!whole->data || !whole->name.starts_with(prefix) || touches(loop.body, "near_" + whole->name)) continue;
      const Buffer row = make_buffer("near_" + whole->name, whole->dtype, {whole->shape.back()}, arena_memory);
      Ref element = access.ref;
      element.indices.back() = copy[1];
      Block body = nest(copy, {1, row->shape[0]}, {Store{{row, {copy[1]}}, load(element)}});
      append(body, map_refs(std::move(loop.body), whole->name, [&](Ref ref) {
               const Expr index = std::exchange(ref.indices.back(), copy[1]);
               if (ref != element || uses_any(load(element), inside))
                 throw ScheduleError{"preload", "{} reads several rows of {}", loop.var.name, whole->name};
               return Ref{row, {index}};
             }));
      loop.body = {Alloc{row, std::move(body)}};
    }
    return {std::move(loop)};
  });
  for (const Var& loop : copy) names_.add(loop);
  return {.once = copy[0], .element = copy[1]};
}

}  // namespace convmill::ir
