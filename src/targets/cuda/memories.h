#pragma once

#include "targets/cuda/gpu.h"

/// How the late pass turns the buffers of the sequential kernel into those that one thread sees.
namespace convmill::cuda {

/// Drops each axis that is dealt out among workers: of registers, whatever a bound loop inside the allocation indexes;
/// of shared memory, what a loop over the `pair` indexes.
ir::Block dealt_out(ir::Block block);

/// Allocates a buffer of shared memory around the block, as one run of elements with its swizzle in the indices.
ir::Block with_shared(const ir::Buffer& buffer, ir::Block block, const ir::Scope& scope);

}  // namespace convmill::cuda
