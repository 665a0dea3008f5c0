#pragma once

#include <cstdint>

namespace convmill {

/// Has the signature and the meaning of the CUDA driver's `cuGetProcAddress_v2`.
using CudaLookUp = int (*)(const char* name, void** function, int version, uint64_t flags, int* status);

/// That of NVIDIA's driver, which is loaded on first use. Null if there is none for CUDA 12 or later.
CudaLookUp nvidia_driver();

/// A function as CUDA 12 declares it, or null. Each thread looks a name up once, so that must be a literal.
void* cuda_function(CudaLookUp driver, const char* name);

}  // namespace convmill
