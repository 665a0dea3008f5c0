#pragma once

#include <fmt/core.h>

#include "convmill/gpu.h"

namespace convmill::gpu {

template <class... Args>
Error error(Error::Kind kind, fmt::format_string<Args...> message, Args&&... args) {
  return {kind, "conv2d: " + fmt::format(message, std::forward<Args>(args)...)};
}

/// A function of the CUDA driver, or of the emulator while there is one.
void* driver_function(const char* name);
/// Throws an Error of the kind `device` for any result but success.
void check_result(const char* name, int result);

/// Calls one. The arguments must have the sizes of its parameters.
template <class... Args>
void call_driver(const char* name, Args... args) {
  check_result(name, reinterpret_cast<int (*)(Args...)>(driver_function(name))(args...));
}

struct Device {
  /// Of the context; unlike its address, it is never used again.
  uint64_t id = 0;
  /// Such as 86.
  int capability = 0;
  int multiprocessors = 0, driver_version = 0;
  bool is_emulated = false;
};
/// Makes the first GPU's context current if the thread has none.
Device current_device();

/// Makes the primary context of the GPU with this number the thread's current one, to the end of the scope.
class DeviceScope {
 public:
  explicit DeviceScope(int ordinal);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() { set_current_(previous_); }

 private:
  int (*set_current_)(void*);
  void* previous_ = nullptr;
};

/// Memory that work in the stream may use, from now until the last owner lets go.
std::shared_ptr<void> allocate_in(Stream stream, size_t bytes);
/// Memory for any stream.
std::shared_ptr<void> allocate(size_t bytes);

}  // namespace convmill::gpu
