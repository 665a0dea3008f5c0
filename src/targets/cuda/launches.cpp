#include "targets/cuda/launches.h"

#include <algorithm>
#include <ranges>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "support/lists.h"
#include "targets/cuda/epilogue.h"
#include "targets/cuda/memories.h"
#include "targets/cuda/roles.h"
#include "targets/cuda/schedules.h"
#include "targets/cuda/sync.h"

namespace convmill::cuda {
namespace {

using namespace ir;

/// Makes one loop of directly nested ones that are bound to the same workers.
Block with_joined_loops(Block block) {
  for (Stmt& stmt : block) {
    std::vector<const For*> loops = perfect_nest(stmt);
    const auto is_apart = [&](const For* loop) {
      return loop->marks.bound_to.empty() || loop->marks.bound_to != loops[0]->marks.bound_to;
    };
    loops.erase(std::ranges::find_if(loops, is_apart), loops.end());
    if (loops.size() > 1) {
      const Var joined{loops[0]->marks.bound_to == blocks ? "tile" : loops[0]->var.name + "_joined"};
      Block body = loops.back()->body;
      int64_t stride = 1;
      for (const For* loop : std::views::reverse(loops)) {
        body = substitute(std::move(body), loop->var, joined / stride % loop->extent);
        stride *= as_integer(loop->extent).value();
      }
      stmt = For{joined, stride, std::move(body), loops.back()->marks};
    }
    for (Block* inner : blocks_of(stmt)) *inner = with_joined_loops(std::move(*inner));
  }
  return block;
}

/// Deals out a loop over the whole grid among blocks.
For in_blocks(const For& loop) {
  const Var block{"outer"}, thread{"inner"};
  const Expr index = block * warpgroup_size + thread;
  const For each{thread,
                 warpgroup_size,
                 {If{less(index, loop.extent), substitute(loop.body, loop.var, index)}},
                 {.bound_to = threads}};
  return {block, ceil_div(*as_integer(loop.extent), warpgroup_size), {each}, {.bound_to = blocks}};
}

/// The threads that share an iteration of the loop over blocks: as many as its warps or warpgroups have, or one
/// warpgroup.
int64_t crew_size(const Block& block) {
  int64_t count = 0;
  visit_stmts(block, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    if (loop != nullptr && (loop->marks.bound_to == warpgroups || loop->marks.bound_to == warps))
      count = std::max(count, (loop->marks.bound_to == warps ? warp_size : warpgroup_size) * *as_integer(loop->extent));
  });
  return count > 0 ? count : warpgroup_size;
}

/// Leaves each thread its own iterations of the bound loops. Persistent blocks keep their loop.
Block own_iterations(Block block, const KernelPlan& plan, int64_t crew) {
  const ThreadVars vars;
  Block result;
  for (Stmt& stmt : block) {
    for (Block* inner : blocks_of(stmt)) *inner = own_iterations(std::move(*inner), plan, crew);
    auto* loop = stmt.as<For>();
    const std::string kind = loop != nullptr ? loop->marks.bound_to : "";
    if (kind.empty() || (kind == blocks && plan.launch.is_persistent)) {
      result.push_back(std::move(stmt));
      continue;
    }
    const int64_t turns = kind == threads ? ceil_div(*as_integer(loop->extent), crew) : 1;
    for (int64_t turn = 0; turn < turns; ++turn) {
      const Expr own = kind == blocks            ? Expr{vars.block}
                       : kind == cluster_rows    ? vars.rank % plan.cluster_height
                       : kind == cluster_columns ? vars.rank / plan.cluster_height
                       : kind == warpgroups      ? vars.warp / (warpgroup_size / warp_size)
                       : kind == warps           ? vars.warp % loop->extent
                       : kind == lanes           ? vars.thread % warp_size
                                                 : vars.thread + turn * crew;
      const Block body = substitute(loop->body, loop->var, own);
      append(result, kind == lanes || kind == threads ? Block{If{less(own, loop->extent), body}} : body);
    }
  }
  return result;
}

/// The first threads of a block are the workers. Each other role has one thread of a warp after those.
Block by_role(const Roles& roles, const KernelPlan& plan, int64_t workers) {
  if (roles.others.empty()) return roles.workers;
  const Var warp = ThreadVars{}.warp;
  If all{less(warp, workers / warp_size), roles.workers};
  for (auto k = std::ssize(roles.others); k-- > 0;)
    all.otherwise = {If{less(warp, workers / warp_size + k + 1), {in_one_lane(roles.others[k])}, all.otherwise}};
  if (plan.moves_registers) {
    constexpr int64_t all_registers = 65536, loading = 40, most = 232;
    const int64_t even = all_registers / plan.launch.resident / (workers + warpgroup_size) / 8 * 8;
    const int64_t summing = std::min(most, (even + (even - loading) * warpgroup_size / workers) / 8 * 8);
    all.body.insert(all.body.begin(), sync::take_registers(summing));
    all.otherwise.insert(all.otherwise.begin(), sync::give_up_registers(loading));
  }
  return {all};
}

Ref map_of(const std::string& buffer) { return {make_buffer(buffer + "_map", DType::uint8, {}, stack_memory)}; }

/// The map of the one tensor in a call that has any.
View map_for(const Call& call, const Launch& launch) {
  for (const TensorMap& map : launch.maps)
    if (touches({call}, map.buffer)) return {map_of(map.buffer)};
  throw InternalError{"{} has no tensor map", call.instruction->name};
}

/// What need not wait for the kernel before. The second-level cache is coherent, so it may fetch even weights that
/// are still being packed.
Block prefetches(const Block& body, const Launch& launch) {
  constexpr int64_t most_bytes = 8 << 20;
  Block maps;
  for (const TensorMap& map : launch.maps) maps.emplace_back(sync::prefetch_map(map_of(map.buffer)));
  Block all{If{less(ThreadVars{}.thread, 1), maps}};
  const std::vector<Access> used = accesses(body);
  const auto weights =
      std::ranges::find_if(used, [](const Access& access) { return access.ref.buffer->name == "weights"; });
  if (weights != used.end() && !weights->writes)
    all.emplace_back(sync::prefetch_to_l2(weights->ref.buffer, std::min(weights->ref.buffer->bytes(), most_bytes)));
  return all;
}

/// Every thread of the cluster waits for the others.
Block meeting(const Launch& launch) {
  return launch.cluster > 1 ? Block{sync::warp_barrier(), sync::cluster_barrier()} : Block{sync::block_barrier()};
}

/// Has the first warp hold tensor memory while the body runs. The blocks of a pair must have met before.
Block with_tensor_memory(const Buffer& sums, const KernelPlan& plan, Block body) {
  const int64_t group = plan.rings.at(sums->name).span == Ring::Span::pair ? 2 : 1;
  const int64_t columns = element_count(sums->shape) / tensor_lanes;
  const Ref given{make_buffer("allocation", DType::int32, {1}, arena_memory), {0}};
  const Ref base{make_buffer("tensor", DType::int32, {}, stack_memory)};
  const Ref has_sums{make_buffer("has_sums", DType::int32, {}, stack_memory)};
  const auto in_first_warp = [](const Call& call) { return If{less(ThreadVars{}.warp, 1), {call}}; };
  Block meet{sync::warp_barrier(), sync::tensor_fence_before(), sync::block_barrier(), sync::tensor_fence_after()};
  if (group > 1) meet.insert(meet.end() - 1, sync::cluster_barrier());
  body = with_operand(in_tensor_memory(sums, load(base), std::move(body)), "has_sums",
                      [&](const Call&) { return View{has_sums}; });
  body = concatenated<Stmt>({{in_first_warp(sync::tensor_allocate(group, given, columns))},
                             meet,
                             {in_first_warp(sync::tensor_relinquish(group)), Store{base, load(given)}},
                             body,
                             meet,
                             {in_first_warp(sync::tensor_free(group, load(base), columns))}});
  for (const Ref& variable : {has_sums, base, given}) body = {Alloc{variable.buffer, std::move(body)}};
  return body;
}

/// Makes the barriers before the body. No block of a cluster may end while another can still signal it.
Block with_signals(const Signals& signals, const Launch& launch, Block body) {
  Block making = signals.making;
  if (!making.empty()) {
    making.emplace_back(sync::initialized());
    body = concatenated<Stmt>({{If{less(ThreadVars{}.thread, 1), making}}, meeting(launch), body});
    if (launch.cluster > 1) append(body, meeting(launch));
    body = {Alloc{signals.barriers, std::move(body)}};
  }
  body = concatenated<Stmt>({signals.counting, body});
  for (const Buffer& counter : signals.counters) body = {Alloc{counter, std::move(body)}};
  return body;
}

bool uses_shared_memory(const Block& block) {
  return std::ranges::any_of(accesses(block),
                             [](const Access& access) { return is_shared(access.ref.buffer->memory); });
}

Launch make_launch(const Gpu& gpu, const Stmt& nest, const KernelPlan& plan) {
  const ThreadVars vars;
  Block body = simplify(with_joined_loops({nest}));
  if (const For& loop = *body.at(0).as<For>(); loop.marks.bound_to == grid) body = Block{in_blocks(loop)};
  const int64_t crew = crew_size(body), workers = crew * plan.crews, tiles = *as_integer(body.at(0).as<For>()->extent);
  Roles roles = split_roles(dealt_out(std::move(body)), plan, crew / warp_size);

  Launch launch = plan.launch;
  launch.blocks = tiles * launch.cluster;
  launch.threads = workers + (plan.moves_registers ? warpgroup_size : warp_size * std::ssize(roles.others));
  launch.starts_early = gpu.generation >= 90;
  launch.scope = Scope{}
                     .with(vars.block, {0, tiles - 1})
                     .with(vars.rank, {0, launch.cluster - 1})
                     .with(vars.warp, {0, launch.threads / warp_size - 1})
                     .with(vars.thread, {0, launch.threads - 1})
                     .with(vars.is_elected, {0, 1});
  const Scope of_workers =
      launch.scope.with(vars.warp, {0, workers / warp_size - 1}).with(vars.thread, {0, workers - 1});
  roles.workers = simplify(own_iterations(std::move(roles.workers), plan, crew), of_workers);

  body = with_operand(by_role(roles, plan, workers), "map", [&](const Call& call) { return map_for(call, launch); });
  if (launch.starts_early) body.insert(body.begin(), sync::follow_previous_kernel());
  if (roles.tensor) body = with_tensor_memory(roles.tensor, plan, std::move(body));
  body = with_signals(roles.signals, launch, std::move(body));
  if (launch.starts_early) body = concatenated<Stmt>({prefetches({nest}, launch), body});
  body = expand_unrolled(own_iterations(std::move(body), plan, crew), launch.scope);
  for (const Buffer& buffer : roles.shared) body = with_shared(buffer, std::move(body), launch.scope);
  launch.kernel.body = std::move(body);
  return launch;
}

/// `around` holds the kernel's parameters and the scratch around the block, which ends at `offset`.
void add_launches(const Gpu& gpu, const Block& block, const KernelPlan& plan, const Launch& around, int64_t offset,
                  std::vector<Launch>& launches) {
  for (const Stmt& stmt : block) {
    if (const auto* scratch = stmt.as<Alloc>()) {
      Launch inside = around;
      inside.kernel.parameters.push_back(scratch->buffer);
      inside.scratch_offsets[scratch->buffer->name] = offset;
      add_launches(gpu, scratch->body, plan, inside, offset + round_up(scratch->buffer->bytes(), arena_alignment),
                   launches);
      continue;
    }
    Launch& launch = launches.emplace_back(make_launch(gpu, stmt, uses_shared_memory({stmt}) ? plan : KernelPlan{}));
    launch.scratch_offsets = around.scratch_offsets;
    for (const Buffer& parameter : around.kernel.parameters)
      if (touches({stmt}, parameter->name)) launch.kernel.parameters.push_back(parameter);
  }
}

}  // namespace

Scheduled launched(const Gpu& gpu, Lowered lowered, const KernelPlan& plan) {
  lowered.kernel = spread(gpu, std::move(lowered.kernel));
  if (gpu.runs_epilogue) lowered.kernel.body = calling_epilogue(std::move(lowered.kernel.body));
  Scheduled scheduled{std::move(lowered)};
  add_launches(gpu, scheduled.kernel.body, plan, {.kernel = {.parameters = scheduled.kernel.parameters}}, 0,
               scheduled.launches);
  return scheduled;
}

}  // namespace convmill::cuda
