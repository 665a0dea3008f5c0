#pragma once

#include "ir/instruction.h"

/// The instructions with which threads and engines wait for one another. They mean nothing to a sequential kernel, so
/// only the late pass calls them. A `barrier` is an mbarrier: an int64 in shared memory.
namespace convmill::cuda::sync {

ir::Call warp_barrier();
ir::Call block_barrier();
/// It orders no data, but shows that the other blocks have come this far, and have made their mbarriers.
ir::Call cluster_barrier();

ir::Call initialize(const ir::Ref& barrier, int64_t arrivals);
/// Follows the last of those.
ir::Call initialized();
/// Until the phase of this parity is complete. A wait that would never end traps instead.
ir::Call wait(const ir::Ref& barrier, const ir::Expr& parity);
ir::Call arrive(const ir::Ref& barrier);
/// Arrives, and has the phase wait for TMA to write so many bytes too.
ir::Call expect(const ir::Ref& barrier, int64_t bytes);
/// Arrives at the same barrier in another block of the cluster.
ir::Call arrive_in(const ir::Ref& barrier, const ir::Expr& rank);

/// Asynchronous work that a thread commits in groups. A wait leaves at most `pending` of them unfinished.
ir::Call commit_copies();
ir::Call wait_for_copies(int pending);
ir::Call commit_stores();
ir::Call wait_until_stores_have_read(int pending);
ir::Call wait_for_stores();
/// Lets TMA see what this thread has written to shared memory.
ir::Call proxy_fence();

/// `sums` are the thread's own, which the compiler may not touch between the fence and the last wait.
ir::Call wgmma_fence(const ir::Buffer& sums);
ir::Call wgmma_commit();
ir::Call wgmma_wait_for_previous();
ir::Call wgmma_wait(const ir::Buffer& sums);
/// Changes how many registers each thread of this warpgroup has.
ir::Call take_registers(int64_t count);
ir::Call give_up_registers(int64_t count);

/// `group` is 1 for a block's own tensor memory, and 2 for a pair's. The commit arrives in each of those blocks.
ir::Call tensor_allocate(int64_t group, const ir::Ref& address, int64_t columns);
ir::Call tensor_relinquish(int64_t group);
ir::Call tensor_free(int64_t group, const ir::Expr& address, int64_t columns);
ir::Call tensor_commit(int64_t group, const ir::Ref& barrier);
ir::Call tensor_fence_before();
ir::Call tensor_fence_after();

/// Programmatic dependent launch: lets the next kernel start, and waits for the one before to end.
ir::Call start_next_kernel();
ir::Call wait_for_previous_kernel();
/// Hints, which may come before that wait. All the threads of the grid share the second.
ir::Call prefetch_map(const ir::Ref& map);
ir::Call prefetch_to_l2(const ir::Buffer& buffer, int64_t bytes);
ir::Call prefetch_to_l1(const ir::Ref& element);

}  // namespace convmill::cuda::sync
