#include "api/cuda_driver.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "cuda/emulator.h"

namespace convmill::gpu {
namespace {

using LookUp = decltype(&cudasim::get_proc_address);

std::atomic<int> emulators = 0;

LookUp real_look_up() {
  static const LookUp look_up = [] {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    return reinterpret_cast<LookUp>(library != nullptr ? dlsym(library, "cuGetProcAddress_v2") : nullptr);
  }();
  if (look_up == nullptr)
    throw error(Error::Kind::missing, "there is no NVIDIA driver for CUDA 12 or later (libcuda.so.1)");
  return look_up;
}

}  // namespace

void* driver_function(const char* name) {
  constexpr int interface_version = 12000;
  void* function = nullptr;
  (emulators > 0 ? cudasim::get_proc_address : real_look_up())(name, &function, interface_version, 0, nullptr);
  if (function == nullptr) throw error(Error::Kind::missing, "the NVIDIA driver lacks {}", name);
  return function;
}

void check_result(const char* name, int result) {
  constexpr int no_device = 100;
  if (result == 0) return;
  const char* text = nullptr;
  reinterpret_cast<int (*)(int, const char**)>(driver_function("cuGetErrorString"))(result, &text);
  throw error(result == no_device ? Error::Kind::missing : Error::Kind::device, "{} failed: {}", name,
              text != nullptr ? text : "an unknown error");
}

namespace {

/// The context is never released, since kernels stay loaded in it.
void use_primary_context(int ordinal) {
  void* context = nullptr;
  int handle = 0;
  call_driver("cuDeviceGet", &handle, ordinal);
  call_driver("cuDevicePrimaryCtxRetain", &context, handle);
  call_driver("cuCtxSetCurrent", context);
}

}  // namespace

DeviceScope::DeviceScope(int ordinal)
    : set_current_{reinterpret_cast<int (*)(void*)>(driver_function("cuCtxSetCurrent"))} {
  call_driver("cuInit", 0U);
  call_driver("cuCtxGetCurrent", &previous_);
  use_primary_context(ordinal);
}

Device current_device() {
  constexpr int multiprocessor_count = 16, major_capability = 75, minor_capability = 76;
  void* context = nullptr;
  int handle = 0, major = 0, minor = 0;
  call_driver("cuInit", 0U);
  call_driver("cuCtxGetCurrent", &context);
  if (context == nullptr) use_primary_context(0);
  call_driver("cuCtxGetCurrent", &context);
  Device device{.is_emulated = emulators > 0};
  call_driver("cuCtxGetId", context, &device.id);
  call_driver("cuCtxGetDevice", &handle);
  call_driver("cuDeviceGetAttribute", &device.multiprocessors, multiprocessor_count, handle);
  call_driver("cuDeviceGetAttribute", &major, major_capability, handle);
  call_driver("cuDeviceGetAttribute", &minor, minor_capability, handle);
  call_driver("cuDriverGetVersion", &device.driver_version);
  device.capability = major * 10 + minor;
  return device;
}

// A failure to free has nobody to tell, and follows only from one that has been reported.
std::shared_ptr<void> allocate_in(Stream stream, size_t bytes) {
  void* memory = nullptr;
  const auto release = reinterpret_cast<int (*)(void*, Stream)>(driver_function("cuMemFreeAsync"));
  call_driver("cuMemAllocAsync", &memory, bytes, stream);
  return {memory, [=](void* address) { release(address, stream); }};
}

std::shared_ptr<void> allocate(size_t bytes) {
  void* memory = nullptr;
  const auto release = reinterpret_cast<int (*)(void*)>(driver_function("cuMemFree"));
  call_driver("cuMemAlloc", &memory, bytes);
  return {memory, release};
}

Memory::Memory(size_t bytes) : bytes_{bytes} {
  current_device();
  data_ = allocate(bytes);
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes what the object stands for
void Memory::write(const void* from) { call_driver("cuMemcpyHtoD", data(), from, bytes_); }

void Memory::read(void* to) const { call_driver("cuMemcpyDtoH", to, data(), bytes_); }

Emulator::Emulator(int architecture) {
  if (std::ranges::count(std::array{75, 80, 90, 100}, architecture) == 0)
    throw error(Error::Kind::unsupported, "the emulator has no architecture {}; it has 75, 80, 90 and 100",
                architecture);
  device_ = {new cudasim::Device{{.architecture = architecture}}, [](cudasim::Device* device) {
               --emulators;
               delete device;
             }};
  ++emulators;
}

}  // namespace convmill::gpu
