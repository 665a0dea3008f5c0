#pragma once

#include "schedule/schedule.h"

/// The instructions with which one thread moves an aligned run of elements.
namespace convmill::cuda {

/// The most bytes that one of them moves at once.
constexpr int64_t widest_move = 16;

/// Puts them in place of the loops that `widen` has left. A copy from memory to memory may be one that runs on while
/// the thread continues. This ends a schedule.
void tensorize_moves(ir::Schedule& schedule, bool copies_asynchronously = false);

/// Reads a run from the shared memory of the block whose rank is the advice `block`.
std::shared_ptr<const ir::Instruction> read_from_block(DType dtype, int64_t count);

/// For instructions' texts: `@shared_address(pointer)`, and `@in_block(pointer, rank)`, which is the address of the
/// same place in another block of the cluster.
extern const char *const shared_address_helper, *const in_block_helper;

}  // namespace convmill::cuda
