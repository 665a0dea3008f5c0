#pragma once

#include <functional>
#include <vector>

#include "support/blob.h"

namespace convmill {

/// What has been built, by a key that holds all that decides its bytes. Each entry is one file, which appears whole and
/// ends with its key and a digest of its content. So processes need no lock, and a damaged entry is only a miss.
class Cache {
 public:
  /// The one that the environment names: CONVMILL_CACHE, and CONVMILL_CACHE_MB, which turns it off if it is 0.
  /// Throws UsageError if that is no number.
  Cache();
  Cache(std::filesystem::path folder, uintmax_t limit) : folder_{std::move(folder)}, limit_{limit} {}

  const std::filesystem::path& folder() const { return folder_; }
  /// In bytes.
  uintmax_t limit() const { return limit_; }

  std::optional<Blob> get(std::string_view key) const;
  /// Does nothing if the entry cannot be written, as on a full disk. `trim` should follow the last of several.
  void put(std::string_view key, std::string_view content) const;
  /// Removes the entries that have gone unused longest, until the rest are within the limit.
  void trim() const;
  void clear() const;

  /// Has `make` write the file, unless an entry has it already.
  void make_file(std::string_view key, const std::filesystem::path& file, const std::function<void()>& make) const;

  struct Entry {
    std::filesystem::path file;
    uintmax_t bytes;
    std::filesystem::file_time_type used;
  };
  /// With the most recently used first. The folder's other files are not among them.
  std::vector<Entry> entries() const;

 private:
  std::filesystem::path file_of(std::string_view key) const;
  /// Keeps the most recent entries, up to so many bytes.
  void keep(uintmax_t bytes) const;

  std::filesystem::path folder_;
  uintmax_t limit_;
};

/// For a key: the name and digest of each file in a folder and below it that passes the test.
std::string digest_of_files(const std::filesystem::path& folder,
                            const std::function<bool(const std::filesystem::path&)>& counts = {});

}  // namespace convmill
