#pragma once

#include <map>
#include <span>

#include "driver/compile.h"
#include "driver/nvcc.h"
#include "support/error.h"

namespace convmill {

/// A model's generated CUDA as a library of this process, which works on the caller's own memory on the GPU.
class CudaLibrary {
 public:
  /// Builds the code for a device of this capability, such as 86, and copies the weights to the current device. Throws
  /// UsageError if the target does not suit it.
  CudaLibrary(const Compilation& compilation, int capability, bool is_emulated);

  /// Where a run works. All are the GPU's addresses, at multiples of 16.
  struct Memories {
    /// The inputs, and then the outputs.
    std::span<void* const> ports;
    void *arena, *state;
  };

  /// Queues a run in the stream, and gives a `cudaError_t`. It waits only for a reset, or if the model has checks; it
  /// throws UsageError if one of those fails.
  int run(const Memories& memories, bool resets, void* stream) const;

 private:
  std::shared_ptr<void> library_;
  int (*entry_)(void* const* ports, void* arena, void* state, int resets, void* stream, int* failed);
  std::map<int, UsageError> failures_;
};

}  // namespace convmill
