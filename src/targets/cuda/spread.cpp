#include <algorithm>
#include <numeric>

#include "ir/walk.h"
#include "schedule/dependence.h"
#include "targets/cuda/moves.h"
#include "targets/cuda/schedules.h"

namespace convmill::cuda {
namespace {

using namespace ir;

/// Whether the loops inside each element only sum, so that several elements can go through them side by side.
bool only_sums(const Block& body) {
  int allocations = 0, branches = 0;
  visit_stmts(body, [&](const Stmt& stmt) {
    allocations += stmt.as<Alloc>() != nullptr ? 1 : 0;
    branches += stmt.as<If>() != nullptr ? 1 : 0;
  });
  return allocations <= 1 && branches == 0;
}

/// Written out, the loads of a pool's window are all in flight at once.
bool has_short_loops(const Block& body) {
  constexpr int64_t most_iterations = 9;
  int64_t iterations = 1;
  visit_stmts(body, [&](const Stmt& stmt) {
    if (const auto* loop = stmt.as<For>(); loop != nullptr && iterations <= most_iterations)
      iterations *= as_integer(loop->extent).value_or(most_iterations + 1);
  });
  return iterations <= most_iterations;
}

/// Elements for each thread: one wide access of the narrowest tensor, as long as that leaves threads for every lane.
int64_t run_length(const Gpu& gpu, const For& innermost, int64_t elements) {
  if (!only_sums(innermost.body)) return 1;
  int64_t length = 4;
  for (const Access& access : accesses(innermost.body))
    if (access.ref.buffer->memory != stack_memory)
      length = std::max(length, widest_move / size_of(access.ref.buffer->dtype));
  while (length > 1 && !gpu.runs_epilogue && elements / length < gpu.multiprocessors * warpgroup_size) length /= 2;
  return std::gcd(length, *as_integer(innermost.extent));
}

Block spread_nest(const Gpu& gpu, const Stmt& given) {
  const Var lane{"v"};
  const Stmt stmt = given.as<For>() != nullptr ? given : For{{"once"}, 1, {given}};
  std::vector<const For*> loops = perfect_nest(stmt);
  loops.erase(std::ranges::find_if(loops, [](const For* loop) { return !as_integer(loop->extent); }), loops.end());
  const Block& body = loops.back()->body;
  const auto is_loop = [](const Stmt& each) { return each.as<For>() != nullptr; };
  if (body.size() > 1 && std::ranges::all_of(body, is_loop)) {  // such as a concatenation's parts
    Scope scope;
    for (const For* loop : loops) {
      if (const auto buffer = carried_buffer(*loop, scope))
        throw ScheduleError{"spread", "the iterations of {} share {}", loop->var.name, *buffer};
      scope = scope.inside(*loop);
    }
    Block parts;
    for (const Stmt& part : body) {
      Block whole{part};
      for (size_t k = loops.size(); k-- > 0;) whole = {For{loops[k]->var, loops[k]->extent, std::move(whole)}};
      append(parts, spread_nest(gpu, whole[0]));
    }
    return parts;
  }

  int64_t elements = 1;
  for (const For* loop : loops) elements *= *as_integer(loop->extent);
  const int64_t length = run_length(gpu, *loops.back(), elements);
  Schedule s{{.body = {stmt}}};
  if (length > 1) {
    std::vector<Var> order = loop_vars(body);
    order.push_back(lane);
    s.split(loops.back()->var, loops.back()->var, lane, length).reorder(order);
  }
  for (const For* loop : loops) s.bind(loop->var, grid);
  if (length > 1 && has_short_loops(body)) s.unroll(loop_vars(body));
  if (length > 1) s.widen(lane);
  tensorize_moves(s);
  return s.kernel().body;
}

Block spread_block(const Gpu& gpu, Block block) {
  Block result;
  for (Stmt& stmt : block) {
    auto* alloc = stmt.as<Alloc>();
    const bool is_scratch = alloc != nullptr && alloc->buffer->memory == arena_memory;
    if (is_scratch) alloc->body = spread_block(gpu, std::move(alloc->body));
    const bool is_bound = stmt.as<For>() != nullptr && !stmt.as<For>()->marks.bound_to.empty();
    append(result, is_scratch || is_bound ? Block{std::move(stmt)} : spread_nest(gpu, stmt));
  }
  return result;
}

}  // namespace

Kernel spread(const Gpu& gpu, Kernel kernel) {
  kernel.body = spread_block(gpu, std::move(kernel.body));
  return kernel;
}

}  // namespace convmill::cuda
