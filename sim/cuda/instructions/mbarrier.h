#pragma once

#include "cuda/access.h"

namespace cudasim {

/// An mbarrier, with the block that holds it.
struct MbarrierPlace {
  Block* block;
  uint32_t address;

  /// The place at the same address in another block of the cluster.
  MbarrierPlace in_rank(uint64_t rank) const;
  /// Throws Fault unless its initialisation is known to the warp, and to the asynchronous proxy if that is to use it.
  Mbarrier& use(Warp& warp, bool is_async) const;
};

MbarrierPlace mbarrier_place(Warp& warp, const Address& address, int lane);

/// These complete the phase if nothing is pending any more.
void arrive(Mbarrier& mbarrier, int64_t count);
void expect_bytes(Mbarrier& mbarrier, int64_t bytes);

}  // namespace cudasim
