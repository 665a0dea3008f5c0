#pragma once

#include <filesystem>
#include <functional>
#include <iosfwd>
#include <string>
#include <vector>

#include "support/interrupt.h"

namespace convmill {

constexpr uintmax_t max_file_bytes = uintmax_t{1} << 31;

/// The bytes of a file or a pipe. Throws UsageError if it cannot be read or is over the limit.
std::string read_file(const std::filesystem::path& file);

/// A file that is yet to be written. Its content is streamed, since weights can be large.
struct OutputFile {
  OutputFile(std::string name, std::function<void(std::ostream&)> write);
  OutputFile(std::string name, std::string content);

  std::string name;
  std::function<void(std::ostream&)> write;
};

/// Writes the files into `folder`, which is made if need be. None appears until all have been written whole, and two
/// writers to one folder take turns. A symbolic link is followed, and a pipe or device is written to as it is.
/// `is_stale` picks, among the folder's other files, those that an earlier result left and that go with it.
void write_files(const std::filesystem::path& folder, const std::vector<OutputFile>& files,
                 const std::function<bool(const std::filesystem::path&)>& is_stale = {});
void write_file(const std::filesystem::path& file, std::string content);

/// A new folder that is removed, with its content, at the end of the scope or on an interrupt.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(const std::filesystem::path& parent = std::filesystem::temp_directory_path());
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { remove(); }

  static bool has_name_of(const std::filesystem::path& folder);
  const std::filesystem::path& path() const { return path_; }

 private:
  void remove() const;

  std::filesystem::path path_;
  Undo undo_{[this] { remove(); }};
};

}  // namespace convmill
