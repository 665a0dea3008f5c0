#include "targets/cuda/launches.h"

#include <algorithm>
#include <ranges>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "targets/cuda/memories.h"
#include "targets/cuda/roles.h"
#include "targets/cuda/schedules.h"

namespace convmill::cuda {
namespace {

using namespace ir;

const Var elected{"is_elected"};

constexpr const char* election_helper = R"(/* True in one lane of a warp, and always the same. */
static __device__ inline int @elect() {
  int is_elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.s32 %0, 1, 0, p; }" : "=r"(is_elected));
  return is_elected;
})";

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

/// The threads of a block: as many as its warps or warpgroups have, or one warpgroup.
int64_t worker_count(const Block& block) {
  int64_t count = 0;
  visit_stmts(block, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    if (loop != nullptr && (loop->marks.bound_to == warpgroups || loop->marks.bound_to == warps))
      count = std::max(count, (loop->marks.bound_to == warps ? warp_size : warpgroup_size) * *as_integer(loop->extent));
  });
  return count > 0 ? count : warpgroup_size;
}

/// Leaves each thread its own iterations of the bound loops. Persistent blocks keep their loop.
Block own_iterations(Block block, const Launch& launch) {
  Block result;
  for (Stmt& stmt : block) {
    for (Block* inner : blocks_of(stmt)) *inner = own_iterations(std::move(*inner), launch);
    auto* loop = stmt.as<For>();
    const std::string kind = loop != nullptr ? loop->marks.bound_to : "";
    if (kind.empty() || (kind == blocks && launch.is_persistent)) {
      result.push_back(std::move(stmt));
      continue;
    }
    const Expr thread = Var{threads}, warp = Var{warps};
    const int64_t turns = kind == threads ? ceil_div(*as_integer(loop->extent), launch.threads) : 1;
    for (int64_t turn = 0; turn < turns; ++turn) {
      const Expr own = kind == warpgroups ? warp / (warpgroup_size / warp_size)
                       : kind == warps    ? warp % loop->extent
                       : kind == lanes    ? thread % warp_size
                                          : Var{kind} + turn * launch.threads;
      const Block body = substitute(loop->body, loop->var, own);
      append(result, kind == lanes || kind == threads ? Block{If{less(own, loop->extent), body}} : body);
    }
  }
  return result;
}

/// The first threads of a block are the workers. Each other role has one thread of a warp after those.
Block by_role(const Roles& roles, const Teamwork& teamwork, int64_t workers) {
  if (roles.others.empty()) return roles.workers;
  const Var warp{warps};
  Block others;
  for (auto k = std::ssize(roles.others); k-- > 0;)
    others = {If{less(warp, workers / warp_size + k + 1), {If{less(0, elected), roles.others[k]}}, others}};
  If all{less(warp, workers / warp_size), statements(teamwork.worker_start), statements(teamwork.other_start)};
  append(all.body, roles.workers);
  append(all.body, statements(teamwork.worker_end));
  append(all.otherwise, others);
  return {all};
}

/// Defines the variables in `Launch::scope`. A shuffle shows the assembler that a warp's lanes agree.
Block definitions(const Launch& launch, bool uses_warps, bool has_roles) {
  const std::string per_cluster = launch.cluster > 1 ? fmt::format(" / {}", launch.cluster) : "";
  std::string text =
      fmt::format("[[maybe_unused]] const int thread = threadIdx.x, block = blockIdx.x{};\n", per_cluster);
  if (launch.is_persistent) text += fmt::format("const int block_count = gridDim.x{};\n", per_cluster);
  if (launch.cluster > 1) text += fmt::format("const int rank = blockIdx.x % {};\n", launch.cluster);
  if (uses_warps) text += "[[maybe_unused]] const int warp = __shfl_sync(0xffffffff, thread / 32, 0);\n";
  Block all = statements(text);
  if (has_roles) append(all, statements("const int is_elected = @elect();", {election_helper}));
  return all;
}

bool uses_shared_memory(const Block& block) {
  return std::ranges::any_of(accesses(block),
                             [](const Access& access) { return is_shared(access.ref.buffer->memory); });
}

Launch make_launch(const Gpu& gpu, const Stmt& nest, const Teamwork& teamwork) {
  Block body = simplify(with_joined_loops({nest}));
  if (const For& loop = *body.at(0).as<For>(); loop.marks.bound_to == grid) body = Block{in_blocks(loop)};
  Launch launch = teamwork.launch;
  const int64_t workers = worker_count(body), tiles = *as_integer(body.at(0).as<For>()->extent);
  launch.blocks = tiles * launch.cluster;
  launch.threads = workers + teamwork.other_threads;
  launch.starts_early = gpu.generation >= 90;
  const Scope scope = Scope{}
                          .with({blocks}, {0, tiles - 1})
                          .with({pair}, {0, launch.cluster - 1})
                          .with({warps}, {0, launch.threads / warp_size - 1})
                          .with({threads}, {0, launch.threads - 1})
                          .with(elected, {0, 1});
  const bool uses_warps = uses_shared_memory(body);
  Roles roles = split_roles(dealt_out(std::move(body)), teamwork, scope);
  launch.scope = roles.scope;

  const Scope of_workers = launch.scope.with({warps}, {0, workers / warp_size - 1});
  roles.workers = simplify(own_iterations(std::move(roles.workers), launch), of_workers);
  body = definitions(launch, uses_warps, !roles.others.empty());
  append(body, statements(teamwork.start, teamwork.helpers));
  if (launch.starts_early)
    append(body, statements(R"(asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");)"));
  append(body, by_role(roles, teamwork, workers));
  append(body, statements(teamwork.end));
  body = expand_unrolled(own_iterations(std::move(body), launch), launch.scope);
  if (!roles.others.empty()) body = {Alloc{make_buffer("signals", DType::int64, {128}, arena_memory), std::move(body)}};
  for (const Buffer& buffer : roles.shared) body = with_shared(buffer, std::move(body), launch.scope);
  launch.kernel.body = std::move(body);
  return launch;
}

/// `around` holds the kernel's parameters and the scratch around the block, which ends at `offset`.
void add_launches(const Gpu& gpu, const Block& block, const Teamwork& teamwork, const Launch& around, int64_t offset,
                  std::vector<Launch>& launches) {
  for (const Stmt& stmt : block) {
    if (const auto* scratch = stmt.as<Alloc>()) {
      Launch inside = around;
      inside.kernel.parameters.push_back(scratch->buffer);
      inside.scratch_offsets[scratch->buffer->name] = offset;
      add_launches(gpu, scratch->body, teamwork, inside, offset + round_up(scratch->buffer->bytes(), arena_alignment),
                   launches);
      continue;
    }
    Launch& launch = launches.emplace_back(make_launch(gpu, stmt, uses_shared_memory({stmt}) ? teamwork : Teamwork{}));
    launch.scratch_offsets = around.scratch_offsets;
    for (const Buffer& parameter : around.kernel.parameters)
      if (touches({stmt}, parameter->name)) launch.kernel.parameters.push_back(parameter);
  }
}

}  // namespace

Scheduled launched(const Gpu& gpu, Lowered lowered, const Teamwork& teamwork) {
  lowered.kernel = spread(gpu, std::move(lowered.kernel));
  Scheduled scheduled{std::move(lowered)};
  add_launches(gpu, scheduled.kernel.body, teamwork, {.kernel = {.parameters = scheduled.kernel.parameters}}, 0,
               scheduled.launches);
  return scheduled;
}

}  // namespace convmill::cuda
