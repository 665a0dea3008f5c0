#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace convmill {

/// Bytes that never change. Copies share them.
class Blob {
 public:
  /// A copy of the bytes, at a multiple of 64.
  explicit Blob(std::string_view bytes);
  /// What `read_file` gives.
  static Blob read(const std::filesystem::path& file);
  /// A file's content, mapped into memory. Gives nothing unless it can be read, is not empty and is this user's own.
  static std::optional<Blob> mapped(const std::filesystem::path& file);

  std::string_view bytes() const { return {start_.get(), size_}; }
  Blob first(size_t size) const { return {start_, size}; }

 private:
  Blob(std::shared_ptr<const char> start, size_t size) : start_{std::move(start)}, size_{size} {}

  std::shared_ptr<const char> start_;
  size_t size_;
};

/// A short name for some bytes, made of their number and a 64-bit hash. It may differ between builds of convmill.
std::string digest(std::string_view bytes);

}  // namespace convmill
