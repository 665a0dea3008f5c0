#pragma once

#include "targets/cuda/gpu.h"

/// How the late pass turns the buffers of the sequential kernel into those that one thread sees.
namespace convmill::cuda {

/// Drops each axis that is dealt out among workers: of registers, whatever a bound loop inside the allocation indexes;
/// of shared and tensor memory, a first axis whose index is a loop over a cluster's blocks. An instruction that writes
/// to any block gets its index on that axis, as the operand `block`.
ir::Block dealt_out(ir::Block block);

/// Allocates a buffer of shared memory around the block, as one run of elements with its swizzle in the indices.
ir::Block with_shared(const ir::Buffer& buffer, ir::Block block, const ir::Scope& scope);

/// Gives each instruction, in place of a view of this buffer, its address in tensor memory. The buffer's first axis is
/// for stages, which lie side by side.
ir::Block in_tensor_memory(const ir::Buffer& buffer, const ir::Expr& base, ir::Block block);

/// Gives the operand of this name its argument, in each call that has one. That is how an instruction gets what only
/// the late pass knows of, such as its barrier.
ir::Block with_operand(ir::Block block, const std::string& name,
                       const std::function<ir::Argument(const ir::Call&)>& make);

}  // namespace convmill::cuda
