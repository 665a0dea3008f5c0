#include "targets/cuda/sync.h"

#include <fmt/format.h>

#include "targets/cuda/moves.h"

namespace convmill::cuda::sync {
namespace {

using namespace ir;

using Arguments = std::vector<std::pair<std::string, Argument>>;

Call statement(std::string name, std::string text, const Arguments& arguments = {},
               std::vector<std::string> helpers = {}) {
  Instruction instruction{.name = std::move(name), .text = std::move(text), .helpers = std::move(helpers)};
  std::vector<Argument> values;
  for (const auto& [operand_name, value] : arguments) {
    const auto* view = std::get_if<View>(&value);
    instruction.operands.push_back(view != nullptr ? operand(Role::in, operand_name, view->first.buffer->dtype, {1})
                                                   : number(operand_name));
    values.push_back(value);
  }
  return call_of(std::move(instruction), std::move(values));
}

View at(const Ref& ref) { return {ref, {1}}; }
View whole(const Buffer& buffer) { return at({buffer, std::vector<Expr>(buffer->shape.size(), 0)}); }

/// One instruction of PTX, whose operands %0, %1 and so on are `inputs`.
Call ptx(const std::string& text, const std::string& inputs = "", const Arguments& arguments = {}) {
  std::vector<std::string> helpers;
  if (inputs.find('@') != std::string::npos) helpers.emplace_back(shared_address_helper);
  if (inputs.find("@in_block") != std::string::npos) helpers.emplace_back(in_block_helper);
  return statement(text.substr(0, text.find(' ')), fmt::format(R"(asm volatile("{};" ::{}: "memory");)", text, inputs),
                   arguments, helpers);
}

Call on_barrier(const std::string& text, const Ref& barrier) {
  return ptx(text, R"("r"(@shared_address($barrier)) )", {{"barrier", at(barrier)}});
}

constexpr const char* wait_helper = R"(/* A wait that would never end traps instead. */
static __device__ inline void @wait(const void *barrier, uint32_t parity) {
  for (uint32_t tries = 0, has_passed;; ++tries) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(has_passed) : "r"(@shared_address(barrier)), "r"(parity) : "memory");
    if (has_passed) return;
    if (tries >> 26) __trap();
  }
})";

constexpr const char* pin_helper = R"(/* Keeps the compiler from moving the use of sums across a fence or a wait. */
template <int count, class Sum>
static __device__ inline void @pin(Sum *sums) {
#pragma unroll
  for (int k = 0; k < count; ++k) {
    if constexpr (Sum(0.5) > 0) asm volatile("" : "+f"(sums[k])::"memory");
    else asm volatile("" : "+r"(sums[k])::"memory");
  }
})";

}  // namespace

Call warp_barrier() { return statement("bar.warp.sync", "__syncwarp();"); }
Call block_barrier() { return statement("bar.sync", "__syncthreads();"); }
Call cluster_barrier() { return ptx("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned"); }

Call initialize(const Ref& barrier, int64_t arrivals) {
  return on_barrier(fmt::format("mbarrier.init.shared::cta.b64 [%0], {}", arrivals), barrier);
}
Call initialized() { return ptx("fence.mbarrier_init.release.cluster"); }
Call wait(const Ref& barrier, const Expr& parity) {
  return statement("mbarrier.try_wait", "@wait($barrier, $parity);", {{"barrier", at(barrier)}, {"parity", parity}},
                   {shared_address_helper, wait_helper});
}
Call arrive(const Ref& barrier) { return on_barrier("mbarrier.arrive.shared::cta.b64 _, [%0]", barrier); }
Call expect(const Ref& barrier, int64_t bytes) {
  return on_barrier(fmt::format("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], {}", bytes), barrier);
}
Call arrive_in(const Ref& barrier, const Expr& rank) {
  return ptx("mbarrier.arrive.shared::cluster.b64 _, [%0]", R"("r"(@in_block($barrier, $rank)) )",
             {{"barrier", at(barrier)}, {"rank", rank}});
}

Call commit_copies() { return ptx("cp.async.commit_group"); }
Call wait_for_copies(int pending) { return ptx(fmt::format("cp.async.wait_group {}", pending)); }
Call commit_stores() { return ptx("cp.async.bulk.commit_group"); }
Call wait_until_stores_have_read(int pending) { return ptx(fmt::format("cp.async.bulk.wait_group.read {}", pending)); }
Call wait_for_stores() { return ptx("cp.async.bulk.wait_group 0"); }
Call proxy_fence() { return ptx("fence.proxy.async.shared::cta"); }

Call wgmma_fence(const Buffer& sums) {
  return statement("wgmma.fence",
                   fmt::format(R"(@pin<{}>($sums); asm volatile("wgmma.fence.sync.aligned;" ::: "memory");)",
                               element_count(sums->shape)),
                   {{"sums", whole(sums)}}, {pin_helper});
}
Call wgmma_commit() { return ptx("wgmma.commit_group.sync.aligned"); }
Call wgmma_wait_for_previous() { return ptx("wgmma.wait_group.sync.aligned 1"); }
Call wgmma_wait(const Buffer& sums) {
  return statement("wgmma.wait_group",
                   fmt::format(R"(asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); @pin<{}>($sums);)",
                               element_count(sums->shape)),
                   {{"sums", whole(sums)}}, {pin_helper});
}
Call take_registers(int64_t count) { return ptx(fmt::format("setmaxnreg.inc.sync.aligned.u32 {}", count)); }
Call give_up_registers(int64_t count) { return ptx(fmt::format("setmaxnreg.dec.sync.aligned.u32 {}", count)); }

Call tensor_allocate(int64_t group, const Ref& address, int64_t columns) {
  return ptx(fmt::format("tcgen05.alloc.cta_group::{}.sync.aligned.shared::cta.b32 [%0], {}", group, columns),
             R"("r"(@shared_address($address)) )", {{"address", at(address)}});
}
Call tensor_relinquish(int64_t group) {
  return ptx(fmt::format("tcgen05.relinquish_alloc_permit.cta_group::{}.sync.aligned", group));
}
Call tensor_free(int64_t group, const Expr& address, int64_t columns) {
  return ptx(fmt::format("tcgen05.dealloc.cta_group::{}.sync.aligned.b32 %0, {}", group, columns), R"("r"($address) )",
             {{"address", address}});
}
Call tensor_commit(int64_t group, const Ref& barrier) {
  if (group == 1)
    return on_barrier("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0]", barrier);
  return ptx("tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%0], %1",
             R"("r"(@shared_address($barrier)), "h"((uint16_t)3) )", {{"barrier", at(barrier)}});
}
Call tensor_fence_before() { return ptx("tcgen05.fence::before_thread_sync"); }
Call tensor_fence_after() { return ptx("tcgen05.fence::after_thread_sync"); }

Call start_next_kernel() { return ptx("griddepcontrol.launch_dependents"); }
Call wait_for_previous_kernel() { return ptx("griddepcontrol.wait"); }
Call prefetch_to_l1(const Ref& element) {
  return ptx("prefetch.global.L1 [%0]", R"("l"(__cvta_generic_to_global($element)) )", {{"element", at(element)}});
}
Call prefetch_map(const Ref& map) { return ptx("prefetch.tensormap [%0]", R"("l"($map) )", {{"map", at(map)}}); }
Call prefetch_to_l2(const Buffer& buffer, int64_t bytes) {
  return statement("prefetch", "@prefetch($first, $bytes);", {{"first", whole(buffer)}, {"bytes", Expr{bytes}}},
                   {R"(static __device__ inline void @prefetch(const void *first, uint32_t bytes) {
#pragma unroll 1
  for (uint32_t at = (blockIdx.x * blockDim.x + threadIdx.x) * 128; at < bytes; at += gridDim.x * blockDim.x * 128)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(first) + at));
})"});
}

}  // namespace convmill::cuda::sync
