#pragma once

#include <fmt/core.h>

#include "convmill/gpu.h"
#include "support/libcuda.h"

namespace convmill::gpu {

template <class... Args>
Error error(Error::Kind kind, fmt::format_string<Args...> message, Args&&... args) {
  return {kind, "conv2d: " + fmt::format(message, std::forward<Args>(args)...)};
}

/// While one exists, its functions take the place of NVIDIA's driver.
class StandIn {
 public:
  explicit StandIn(CudaLookUp look_up);
  StandIn(const StandIn&) = delete;
  StandIn& operator=(const StandIn&) = delete;
  ~StandIn();
};

/// A function of the CUDA driver, by a literal name.
void* driver_function(const char* name);
/// Throws an Error of the kind `device` for any result but success.
void check_result(const char* name, int result);

/// Calls one. The arguments must have the sizes of its parameters.
template <class... Args>
void call_driver(const char* name, Args... args) {
  check_result(name, reinterpret_cast<int (*)(Args...)>(driver_function(name))(args...));
}

struct Device {
  void* context = nullptr;
  /// Of the context; unlike its address, it is never used again.
  uint64_t id = 0;
  /// Such as 86.
  int capability = 0;
  int multiprocessors = 0, driver_version = 0;
  bool is_emulated = false;
};
/// Makes the first GPU's context current if the thread has none.
Device current_device();

/// Makes a context the thread's current one, to the end of the scope.
class DeviceScope {
 public:
  explicit DeviceScope(void* context);
  /// The primary context of the GPU with this number.
  explicit DeviceScope(int ordinal);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() { set_current_(previous_); }

 private:
  int (*set_current_)(void*);
  void* previous_ = nullptr;
};

/// Memory for any stream of the current context.
std::shared_ptr<void> allocate(size_t bytes);

}  // namespace convmill::gpu
