#pragma once

#include "targets/cuda/launches.h"

namespace convmill::cuda {

/// Warp specialisation: a kernel as its parts that run side by side.
struct Roles {
  /// What the threads do to which loops are bound.
  ir::Block consumer;
  /// What single threads do, each in a warp of its own.
  std::vector<ir::Block> producers;
  /// Shared memory, and any tensor memory, with an axis for stages where there are some. The blocks no longer allocate
  /// them.
  std::vector<ir::Buffer> shared;
  ir::Buffer tensor;
  Signals signals;
};

/// Puts its ring's protocol round each pipelined allocation, and barriers round any other in shared memory. The body is
/// one loop over blocks, and `consumer_warps` warps share each of its iterations.
Roles split_roles(ir::Block body, const KernelPlan& plan, int64_t consumer_warps);

}  // namespace convmill::cuda
