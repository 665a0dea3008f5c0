#pragma once

#include "targets/cuda/launches.h"

namespace convmill::cuda {

/// Lines of CUDA that mean nothing to the loops, such as barriers.
ir::Block statements(const std::string& text, const std::vector<std::string>& helpers = {});

/// A kernel as its parts that run side by side.
struct Roles {
  /// What the threads do to which loops are bound.
  ir::Block workers;
  /// What single threads do.
  std::vector<ir::Block> others;
  /// Shared memory, with an axis for stages where there are some. It is no longer allocated in the blocks.
  std::vector<ir::Buffer> shared;
  /// The variables that name stages.
  ir::Scope scope;
};

/// Puts a handover round each pipelined allocation, and barriers round any other in shared memory.
Roles split_roles(ir::Block body, const Teamwork& teamwork, ir::Scope scope);

}  // namespace convmill::cuda
