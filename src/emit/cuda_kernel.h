#pragma once

#include "emit/c_expr.h"
#include "emit/launch.h"

namespace convmill {

/// A kernel for a GPU, in two parts that go round its name. It takes a pointer for each parameter, or a value for one
/// on the stack, then each tensor map, then `more_parameters`.
struct CudaKernel {
  CudaKernel(const Launch& launch, Prelude& prelude, const std::string& more_parameters = "");
  std::string head, rest;
};

/// The bytes of dynamic shared memory to launch it with.
int64_t shared_bytes(const Launch& launch);

/// A tensor map's strides in bytes, bar the innermost; and the driver's numbers for its type and its swizzle.
Shape byte_strides(const TensorMap& map);
int driver_type(const TensorMap& map);
int driver_swizzle(const TensorMap& map);

}  // namespace convmill
