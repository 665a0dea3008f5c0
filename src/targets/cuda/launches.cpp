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
int64_t consumer_threads(const Block& block) {
  int64_t count = 0;
  visit_stmts(block, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    if (loop != nullptr && (loop->marks.bound_to == warpgroups || loop->marks.bound_to == warps))
      count = std::max(count, (loop->marks.bound_to == warps ? warp_size : warpgroup_size) * *as_integer(loop->extent));
  });
  return count > 0 ? count : warpgroup_size;
}

/// Leaves each thread its own iterations of the bound loops. Persistent blocks keep their loop.
Block own_iterations(Block block, const KernelPlan& plan, int64_t one_consumer) {
  const ThreadVars vars;
  Block result;
  for (Stmt& stmt : block) {
    for (Block* inner : blocks_of(stmt)) *inner = own_iterations(std::move(*inner), plan, one_consumer);
    auto* loop = stmt.as<For>();
    const std::string kind = loop != nullptr ? loop->marks.bound_to : "";
    if (kind.empty() || (kind == blocks && plan.launch.is_persistent)) {
      result.push_back(std::move(stmt));
      continue;
    }
    const int64_t turns = kind == threads ? ceil_div(*as_integer(loop->extent), one_consumer) : 1;
    for (int64_t turn = 0; turn < turns; ++turn) {
      const Expr own = kind == blocks            ? Expr{vars.block}
                       : kind == cluster_rows    ? vars.rank % plan.cluster_height
                       : kind == cluster_columns ? vars.rank / plan.cluster_height
                       : kind == warpgroups      ? vars.warp / (warpgroup_size / warp_size)
                       : kind == warps           ? vars.warp % loop->extent
                       : kind == lanes           ? vars.thread % warp_size
                                                 : vars.thread + turn * one_consumer;
      const Block body = substitute(loop->body, loop->var, own);
      append(result, kind == lanes || kind == threads ? Block{If{less(own, loop->extent), body}} : body);
    }
  }
  return result;
}

/// The first threads of a block are the consumers. Each producer has one thread of a warp after those.
Block by_role(const Roles& roles, const KernelPlan& plan, int64_t all_consumers) {
  if (roles.producers.empty()) return roles.consumer;
  const Var warp = ThreadVars{}.warp;
  If all{less(warp, all_consumers / warp_size), roles.consumer};
  for (auto k = std::ssize(roles.producers); k-- > 0;)
    all.otherwise = {
        If{less(warp, all_consumers / warp_size + k + 1), {in_one_lane(roles.producers[k])}, all.otherwise}};
  if (plan.moves_registers) {
    constexpr int64_t all_registers = 65536, loading = 40, most = 232;
    const int64_t even = all_registers / plan.launch.resident / (all_consumers + warpgroup_size) / 8 * 8;
    const int64_t summing = std::min(most, (even + (even - loading) * warpgroup_size / all_consumers) / 8 * 8);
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

/// The parameters that the block only reads, each once.
std::vector<Buffer> inputs_of(const Block& block, const std::vector<Buffer>& parameters) {
  std::vector<Buffer> inputs = parameters;
  const std::set<std::string> written = written_buffers(block);
  std::erase_if(inputs,
                [&](const Buffer& each) { return !touches(block, each->name) || written.contains(each->name); });
  return inputs;
}

/// What need not wait for the kernel before. The second-level cache is coherent, so it may fetch even weights that
/// are still being packed.
Block prefetches(const Block& body, const Launch& launch) {
  constexpr int64_t most_bytes = 8 << 20;
  Block maps;
  for (const TensorMap& map : launch.maps) maps.emplace_back(sync::prefetch_map(map_of(map.buffer)));
  Block all{If{less(ThreadVars{}.thread, 1), maps}};
  for (const Buffer& input : inputs_of(body, launch.kernel.parameters))
    if (input->data || input->name == "weights")
      all.emplace_back(sync::prefetch_to_l2(input, std::min(input->bytes(), most_bytes)));
  return all;
}

/// Has each role wait for the kernel before, unless it reads only constants. While they wait for their first stage, the
/// consumers fetch the small constants that the last nest will read.
void follow_previous_kernel(Roles& roles, const Launch& launch, int64_t all_consumers) {
  constexpr int64_t line_bytes = 128;
  const std::vector<Buffer>& parameters = launch.kernel.parameters;
  Block start{sync::wait_for_previous_kernel(), sync::start_next_kernel()};
  for (const Buffer& input : inputs_of(roles.consumer, parameters)) {
    const Expr at = ThreadVars{}.thread * (line_bytes / size_of(input->dtype));
    const Buffer flat = make_buffer(input->name, input->dtype, {element_count(input->shape)}, input->memory);
    if (input->data && !roles.shared.empty() && input->bytes() <= all_consumers * line_bytes)
      start.emplace_back(If{less(at, flat->shape[0]), {sync::prefetch_to_l1({flat, {at}})}});
  }
  roles.consumer.insert(roles.consumer.begin(), start.begin(), start.end());
  for (Block& role : roles.producers)
    if (std::ranges::any_of(parameters, [&](const Buffer& each) { return !each->data && touches(role, each->name); }))
      role.insert(role.begin(), sync::wait_for_previous_kernel());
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

/// Makes the barriers before the body. No block of a cluster may end while another can still free a stage in it.
Block with_signals(const Signals& signals, const KernelPlan& plan, Block body) {
  const Launch& launch = plan.launch;
  Block making = signals.making;
  if (!making.empty()) {
    making.emplace_back(sync::initialized());
    body = concatenated<Stmt>({{If{less(ThreadVars{}.thread, 1), making}}, meeting(launch), body});
    if (launch.cluster > 1 && launch.is_persistent) append(body, meeting(launch));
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

Launch make_launch(const Gpu& gpu, const Stmt& nest, const KernelPlan& plan, const std::vector<Buffer>& parameters) {
  const ThreadVars vars;
  Block body = simplify(with_joined_loops({nest}));
  if (const For& loop = *body.at(0).as<For>(); loop.marks.bound_to == grid) body = Block{in_blocks(loop)};
  const int64_t one_consumer = consumer_threads(body), all_consumers = one_consumer * plan.consumers;
  const int64_t tiles = *as_integer(body.at(0).as<For>()->extent);
  Roles roles = split_roles(dealt_out(std::move(body)), plan, one_consumer / warp_size);

  Launch launch = plan.launch;
  for (const Buffer& parameter : parameters)
    if (touches({nest}, parameter->name)) launch.kernel.parameters.push_back(parameter);
  launch.blocks = tiles * launch.cluster;
  launch.threads = all_consumers + (plan.moves_registers ? warpgroup_size : warp_size * std::ssize(roles.producers));
  launch.starts_early = gpu.generation >= 90;
  launch.scope = Scope{}
                     .with(vars.block, {0, tiles - 1})
                     .with(vars.rank, {0, launch.cluster - 1})
                     .with(vars.warp, {0, launch.threads / warp_size - 1})
                     .with(vars.thread, {0, launch.threads - 1})
                     .with(vars.is_elected, {0, 1});
  const Scope of_consumers =
      launch.scope.with(vars.warp, {0, all_consumers / warp_size - 1}).with(vars.thread, {0, all_consumers - 1});
  roles.consumer = simplify(own_iterations(std::move(roles.consumer), plan, one_consumer), of_consumers);

  if (launch.starts_early) follow_previous_kernel(roles, launch, all_consumers);
  body =
      with_operand(by_role(roles, plan, all_consumers), "map", [&](const Call& call) { return map_for(call, launch); });
  if (roles.tensor) body = with_tensor_memory(roles.tensor, plan, std::move(body));
  body = with_signals(roles.signals, plan, std::move(body));
  if (launch.starts_early) body = concatenated<Stmt>({prefetches({nest}, launch), body});
  body = expand_unrolled(own_iterations(std::move(body), plan, one_consumer), launch.scope);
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
    launches.push_back(
        make_launch(gpu, stmt, uses_shared_memory({stmt}) ? plan : KernelPlan{}, around.kernel.parameters));
    launches.back().scratch_offsets = around.scratch_offsets;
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
