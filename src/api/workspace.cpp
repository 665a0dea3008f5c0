#include "api/workspace.h"

#include <map>
#include <utility>

namespace convmill::gpu {
namespace {

struct KeptMemory {
  std::mutex in_use;
  std::byte* data = nullptr;
  size_t bytes = 0;
};

/// Null if nothing may be kept: a captured graph can be replayed in any stream, and a stream's end goes unseen, so that
/// what is kept must stay small.
KeptMemory* kept_for(const Device& device, Stream stream, size_t bytes) {
  constexpr size_t most_streams = 16, most_bytes = 64 << 20;
  int capture = 0;
  uint64_t id = 0;
  call_driver("cuStreamIsCapturing", stream, &capture);
  if (capture != 0 || bytes > most_bytes) return nullptr;
  call_driver("cuStreamGetId", stream, &id);
  static std::mutex finding;
  static std::map<std::pair<bool, uint64_t>, std::map<uint64_t, KeptMemory>> contexts;
  const std::scoped_lock lock{finding};
  auto& streams = contexts[{device.is_emulated, device.id}];
  return streams.contains(id) || streams.size() < most_streams ? &streams[id] : nullptr;
}

}  // namespace

Workspace::Workspace(const Device& device, Stream stream, size_t bytes) {
  if (bytes == 0) return;
  KeptMemory* kept = kept_for(device, stream, bytes);
  if (kept == nullptr) {
    const auto release = reinterpret_cast<int (*)(void*, Stream)>(driver_function("cuMemFreeAsync"));
    call_driver("cuMemAllocAsync", &data_, bytes, stream);
    borrowed_ = {data_, [=](void* address) { release(address, stream); }};
    return;
  }
  turn_ = std::unique_lock{kept->in_use};
  if (kept->bytes < bytes) {
    if (std::exchange(kept->bytes, 0) > 0) call_driver("cuMemFreeAsync", kept->data, stream);
    call_driver("cuMemAllocAsync", &kept->data, bytes, stream);
    kept->bytes = bytes;
  }
  data_ = kept->data;
}

}  // namespace convmill::gpu
