#include <algorithm>

#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/dependence.h"

namespace convmill::ir {

Staged Schedule::split_sum(const Site& site, const Var& part, const std::string& name) {
  const Applying applying{*this, "split_sum", site, part, name};
  require_new_buffer("split_sum", name);
  names_.require_loop("split_sum", part);
  size_t rank = 0;
  rewrite("split_sum", site, [&](const For& outermost, const Scope&) -> Block {
    std::vector<Var> vars;
    Shape extents;
    const Block whole{outermost};
    const Block* body = &whole;
    for (const For* loop = nullptr;
         body->size() == 1 && (loop = body->front().as<For>()) != nullptr && as_integer(loop->extent);
         body = &loop->body) {
      vars.push_back(loop->var);
      extents.push_back(*as_integer(loop->extent));
    }
    const Alloc* alloc = body->size() == 1 ? body->front().as<Alloc>() : nullptr;
    const For* parts = alloc != nullptr && alloc->body.size() == 3 ? alloc->body[1].as<For>() : nullptr;
    const auto adds = [](const Access& access) { return access.reduction == Op::add; };
    if (parts == nullptr || parts->var != part || !as_integer(parts->extent) || !alloc->buffer->shape.empty() ||
        !only_reduces(parts->body) || std::ranges::none_of(accesses(parts->body), adds) ||
        written_buffers(parts->body) != std::set{alloc->buffer->name})
      throw ScheduleError{"split_sum", "{} is not a nest around one sum over {}", outermost.var.name, part.name};
    for (const std::string& written : written_buffers(whole))
      if (touches(parts->body, written)) throw ScheduleError{"split_sum", "the sum reads {}, a result", written};

    const Ref sum{alloc->buffer}, total{make_buffer(name + "_total", sum.buffer->dtype, {}, sum.buffer->memory)};
    vars.insert(vars.begin(), part);
    extents.insert(extents.begin(), *as_integer(parts->extent));
    const Ref partial{make_buffer(name, sum.buffer->dtype, extents, arena_memory), as_indices(vars)};
    Block one{Store{sum, constant(sum.buffer->dtype, 0)}};
    append(one, parts->body);
    one.emplace_back(Store{partial, load(sum)});
    Block all = nest(vars, extents, {Alloc{sum.buffer, std::move(one)}});

    rank = vars.size();
    const std::vector<Var> own = numbered(name, rank);
    for (size_t k = 1; k < vars.size(); ++k) derive({own[k]}, {vars[k]});
    Block last{alloc->body[0], For{own[0], parts->extent, {Reduce{Op::add, sum, load(partial)}}}, alloc->body[2]};
    last = map_refs(std::move(last), sum.buffer->name, [&](const Ref&) { return Ref{total}; });
    for (size_t k = 0; k < vars.size(); ++k) last = substitute(std::move(last), vars[k], own[k]);
    append(all, nest(std::span{own}.subspan(1), {extents.begin() + 1, extents.end()},
                     {Alloc{total.buffer, std::move(last)}}));
    return {Alloc{partial.buffer, std::move(all)}};
  });
  return add_copy(name, rank);
}

}  // namespace convmill::ir
