#include "api/cuda_driver.h"

#include <atomic>

namespace convmill::gpu {
namespace {

std::atomic<int> stand_ins = 0;
std::atomic<CudaLookUp> stand_in = nullptr;

/// The context is never released, since kernels stay loaded in it.
void* primary_context(int ordinal) {
  void* context = nullptr;
  int handle = 0;
  call_driver("cuInit", 0U);
  call_driver("cuDeviceGet", &handle, ordinal);
  call_driver("cuDevicePrimaryCtxRetain", &context, handle);
  return context;
}

}  // namespace

StandIn::StandIn(CudaLookUp look_up) {
  stand_in = look_up;
  ++stand_ins;
}

StandIn::~StandIn() { --stand_ins; }

void* driver_function(const char* name) {
  const CudaLookUp driver = stand_ins > 0 ? stand_in.load() : nvidia_driver();
  if (driver == nullptr)
    throw error(Error::Kind::missing, "there is no NVIDIA driver for CUDA 12 or later (libcuda.so.1)");
  void* function = cuda_function(driver, name);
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

DeviceScope::DeviceScope(void* context)
    : set_current_{reinterpret_cast<int (*)(void*)>(driver_function("cuCtxSetCurrent"))} {
  call_driver("cuCtxGetCurrent", &previous_);
  call_driver("cuCtxSetCurrent", context);
}

DeviceScope::DeviceScope(int ordinal) : DeviceScope{primary_context(ordinal)} {}

Device current_device() {
  constexpr int multiprocessor_count = 16, major_capability = 75, minor_capability = 76;
  Device device{.is_emulated = stand_ins > 0};
  int handle = 0, major = 0, minor = 0;
  call_driver("cuInit", 0U);
  call_driver("cuCtxGetCurrent", &device.context);
  if (device.context == nullptr) call_driver("cuCtxSetCurrent", device.context = primary_context(0));
  call_driver("cuCtxGetId", device.context, &device.id);
  call_driver("cuCtxGetDevice", &handle);
  call_driver("cuDeviceGetAttribute", &device.multiprocessors, multiprocessor_count, handle);
  call_driver("cuDeviceGetAttribute", &major, major_capability, handle);
  call_driver("cuDeviceGetAttribute", &minor, minor_capability, handle);
  call_driver("cuDriverGetVersion", &device.driver_version);
  device.capability = major * 10 + minor;
  return device;
}

std::shared_ptr<void> allocate(size_t bytes) {
  void *memory = nullptr, *context = nullptr;
  call_driver("cuCtxGetCurrent", &context);
  call_driver("cuMemAlloc", &memory, bytes);
  // The last owner may be any thread, even one that is ending. A failure to free has nobody to tell.
  const auto get_current = reinterpret_cast<int (*)(void**)>(driver_function("cuCtxGetCurrent"));
  const auto set_current = reinterpret_cast<int (*)(void*)>(driver_function("cuCtxSetCurrent"));
  const auto release = reinterpret_cast<int (*)(void*)>(driver_function("cuMemFree"));
  return {memory, [=](void* address) {
            void* previous = nullptr;
            get_current(&previous);
            set_current(context);
            release(address);
            set_current(previous);
          }};
}

Memory::Memory(size_t bytes) : bytes_{bytes}, context_{current_device().context}, data_{allocate(bytes)} {}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes what the object stands for
void Memory::write(const void* from) {
  const DeviceScope scope{context_};
  call_driver("cuMemcpyHtoD", data(), from, bytes_);
  call_driver("cuStreamSynchronize", Stream{});  // the copy may return once it is staged
}

void Memory::read(void* to) const {
  const DeviceScope scope{context_};
  call_driver("cuMemcpyDtoH", to, data(), bytes_);
}

}  // namespace convmill::gpu
