#pragma once

#include "schedule/schedule.h"

/// The instructions with which one thread moves an aligned run of elements.
namespace convmill::cuda {

/// The most bytes that one of them moves at once.
constexpr int64_t widest_move = 16;

/// Puts them in place of the loops that `widen` has left. A copy from memory to memory may be one that runs on while
/// the thread continues.
void tensorize_moves(ir::Schedule& schedule, bool copies_asynchronously = false);

/// `@shared_address(pointer)`, for instructions' texts.
extern const char* const shared_address_helper;

}  // namespace convmill::cuda
