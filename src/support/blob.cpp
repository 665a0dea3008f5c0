#include "support/blob.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <new>

#include "support/files.h"

namespace convmill {

Blob::Blob(std::string_view bytes) : size_{bytes.size()} {
  static constexpr std::align_val_t alignment{64};
  auto* memory = static_cast<char*>(operator new(size_, alignment));
  start_.reset(memory, [](char* owned) { operator delete(owned, alignment); });
  bytes.copy(memory, size_);
}

Blob Blob::read(const std::filesystem::path& file) {
  const auto text = std::make_shared<std::string>(read_file(file));
  return {{text, text->data()}, text->size()};
}

std::optional<Blob> Blob::mapped(const std::filesystem::path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return {};
  struct stat status{};
  const bool is_own = fstat(descriptor, &status) == 0 && status.st_uid == geteuid();
  const auto size = static_cast<size_t>(status.st_size);
  void* memory = is_own ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, descriptor, 0) : MAP_FAILED;
  close(descriptor);
  if (memory == MAP_FAILED) return {};
  return Blob{{static_cast<char*>(memory), [size](char* owned) { munmap(owned, size); }}, size};
}

std::string digest(std::string_view bytes) {
  return fmt::format("{:016x}{:010x}", std::hash<std::string_view>{}(bytes), bytes.size());
}

}  // namespace convmill
