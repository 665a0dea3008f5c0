#pragma once

#include "schedule/schedule.h"

/// The instructions with which one thread moves an aligned run of elements.
namespace convmill::cuda {

/// The most bytes that one of them moves at once.
constexpr int64_t widest_move = 16;

/// Puts them in place of the loops that `widen` has left. A copy from memory to memory may be one that runs on while
/// the thread continues. This ends a schedule.
void tensorize_moves(ir::Schedule& schedule, bool copies_asynchronously = false);

/// Writes 16 bytes to the shared memory of any block in the cluster. The late pass supplies `block` and `barrier`.
std::shared_ptr<const ir::Instruction> send_to_block(DType dtype);

/// For instructions' texts: `@shared_address(pointer)`, and `@in_block(pointer, rank)`, which is the address of the
/// same place in another block of the cluster.
extern const char *const shared_address_helper, *const in_block_helper;

}  // namespace convmill::cuda
