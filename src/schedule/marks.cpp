#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/dependence.h"

namespace convmill::ir {
namespace {

constexpr int64_t max_unrolled_extent = 256;

}  // namespace

Schedule& Schedule::unroll(const std::vector<Var>& loops) {
  const Applying applying{*this, "unroll", loops};
  Schedule changed = *this;
  for (const Var& var : loops) {
    changed.rewrite("unroll", var, [](For loop, const Scope&) -> Block {
      if (as_integer(loop.extent).value_or(INT64_MAX) > max_unrolled_extent)
        throw ScheduleError{"unroll", "the extent of {} is not a constant of at most {}", loop.var.name,
                            max_unrolled_extent};
      loop.marks.unrolled = true;
      return {std::move(loop)};
    });
  }
  return *this = std::move(changed);
}

Schedule& Schedule::prove_parallel(const std::vector<Var>& loops) {
  const Applying applying{*this, "prove_parallel", loops};
  require_loops("prove_parallel", loops);
  const Block* block = &kernel_.body;
  Scope scope;
  for (const Var& var : loops) {
    const For* loop = block->size() == 1 ? block->front().as<For>() : nullptr;
    if (loop == nullptr || loop->var != var) throw ScheduleError{"prove_parallel", "{} is not the next loop", var.name};
    if (const auto buffer = carried_buffer(*loop, scope))
      throw ScheduleError{"prove_parallel", "the iterations of {} share {}", var.name, *buffer};
    scope = scope.inside(*loop);
    block = &loop->body;
  }
  for (const Var& var : loops) parallel_.insert(var.name);
  return *this;
}

Schedule& Schedule::bind(const Site& site, const std::string& workers) {
  const Applying applying{*this, "bind", site, workers};
  return rewrite("bind", site, [&](For loop, const Scope& scope) -> Block {
    if (const auto buffer = parallel_.contains(loop.var.name) ? std::nullopt : carried_buffer(loop, scope))
      throw ScheduleError{"bind", "the iterations of {} share {}", loop.var.name, *buffer};
    loop.marks.bound_to = workers;
    return {std::move(loop)};
  });
}

Schedule& Schedule::pipeline(const Site& site, int stages) {
  const Applying applying{*this, "pipeline", site, stages};
  if (stages < 1) throw ScheduleError{"pipeline", "it takes at least one stage"};
  return rewrite("pipeline", site, [&](For loop, const Scope&) -> Block {
    const Alloc* staged = loop.body.size() == 1 ? loop.body[0].as<Alloc>() : nullptr;
    if (staged == nullptr) throw ScheduleError{"pipeline", "nothing is staged at {}", loop.var.name};
    const std::set<std::string> written = written_buffers(loop.body);
    for (; staged != nullptr; staged = staged->body.back().as<Alloc>()) {
      for (const Access& access : accesses({staged->body.front()}))
        if (written.contains(access.ref.buffer->name))
          throw ScheduleError{"pipeline", "the copy to {} cannot run ahead: {} changes {}", staged->buffer->name,
                              loop.var.name, access.ref.buffer->name};
    }
    loop.marks.stages = stages;
    return {std::move(loop)};
  });
}

Schedule& Schedule::hint(const Site& site, const Call& call) {
  const Applying applying{*this, "hint", site, call.instruction->name};
  if (!call.instruction->meaning.empty()) throw ScheduleError{"hint", "{} has an effect", call.instruction->name};
  return rewrite("hint", site, [&](For loop, const Scope&) -> Block {
    Block body{call};
    append(body, std::move(loop.body));
    loop.body = std::move(body);
    return {std::move(loop)};
  });
}

}  // namespace convmill::ir
