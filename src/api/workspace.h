#pragma once

#include <mutex>

#include "api/cuda_driver.h"

namespace convmill::gpu {

/// Scratch memory for the kernels that one call launches in a stream. Each stream keeps its own from call to call, so
/// only a call that needs more than any before it allocates.
class Workspace {
 public:
  /// Until it ends, no other thread gets the same memory.
  Workspace(const Device& device, Stream stream, size_t bytes);

  std::byte* data() const { return data_; }

 private:
  std::byte* data_ = nullptr;
  std::unique_lock<std::mutex> turn_;
  /// Set if the memory is this call's alone, and goes back to the stream's pool.
  std::shared_ptr<void> borrowed_;
};

}  // namespace convmill::gpu
