#include <algorithm>

#include "ir/walk.h"
#include "schedule/applying.h"

namespace convmill::ir {

Schedule& Schedule::defer(const Site& site, const Var& renamed) {
  const Applying applying{*this, "defer", site, renamed};
  derive({renamed}, {site.loop});
  return rewrite("defer", site, [&](const For& outermost, Scope scope) -> Block {
    if (scope.depth_of(renamed) > 0 || std::ranges::count(loop_vars(outermost.body), renamed) > 0)
      throw ScheduleError{"defer", "there is a loop {} already", renamed.name};
    const Stmt whole{outermost};
    const std::vector<const For*> loops = perfect_nest(whole);
    const Alloc* alloc = loops.back()->body.size() == 1 ? loops.back()->body[0].as<Alloc>() : nullptr;
    if (alloc == nullptr) throw ScheduleError{"defer", "{} is not a nest around one allocation", outermost.var.name};
    const BufferInfo& old = *alloc->buffer;
    const Block rest{alloc->body.begin(), alloc->body.end() - 1}, last{alloc->body.back()};
    if (written_buffers(rest) != std::set{old.name})
      throw ScheduleError{"defer", "the statements before the last write more than {}", old.name};
    for (const std::string& name : written_buffers(last))
      if (touches(rest, name)) throw ScheduleError{"defer", "the last statement writes {}, which the rest use", name};

    Shape shape;
    std::vector<Expr> indices;
    for (const For* loop : loops) {
      if (has_load(loop->extent)) throw ScheduleError{"defer", "the extent of {} is loaded", loop->var.name};
      scope = scope.inside(*loop);
      shape.push_back(scope.bounds(loop->var).high + 1);
      indices.emplace_back(loop->var);
    }
    shape.insert(shape.end(), old.shape.begin(), old.shape.end());
    const Buffer grown = make_buffer(old.name, old.dtype, shape, old.memory);
    const auto in_nest = [&](const Block& part, const Var& var) {
      Block body = map_refs(part, old.name, [&](Ref ref) {
        ref.indices.insert(ref.indices.begin(), indices.begin(), indices.end());
        return Ref{grown, ref.indices};
      });
      for (size_t k = loops.size(); --k > 0;) body = {around(*loops[k], body)};
      return For{var, outermost.extent, substitute(std::move(body), outermost.var, var), outermost.marks};
    };
    return {Alloc{grown, {in_nest(rest, outermost.var), in_nest(last, renamed)}}};
  });
}

}  // namespace convmill::ir
