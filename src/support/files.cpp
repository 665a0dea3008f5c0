#include "support/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>

#include "support/error.h"

namespace convmill {

namespace fs = std::filesystem;

namespace {

/// While it lasts, no other process or thread has one on the same folder.
class FolderLock {
 public:
  explicit FolderLock(const fs::path& folder) : descriptor_{open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)} {
    flock(descriptor_, LOCK_EX);
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { close(descriptor_); }

 private:
  int descriptor_;
};

/// Where a chain of symbolic links ends, even if nothing is there yet.
fs::path followed(fs::path file) {
  while (fs::is_symlink(file)) file = file.parent_path() / fs::read_symlink(file);
  return file;
}

void write_content(const OutputFile& file, const fs::path& path, const fs::path& shown) {
  std::ofstream out{path, std::ios::binary};
  file.write(out);
  out.close();
  if (!out) throw UsageError{shown.string(), "cannot write the file: {}", std::strerror(errno)};
}

}  // namespace

std::string read_file(const fs::path& file) {
  std::error_code has_no_size;
  const uintmax_t size = fs::file_size(file, has_no_size);
  if (!has_no_size && size > max_file_bytes)
    throw UsageError{file.string(), "the file has {} bytes, over the limit of {}", size, max_file_bytes};
  std::string bytes, chunk(size_t{1} << 16, '\0');
  bytes.reserve(has_no_size ? 0 : size);
  std::ifstream in{file, std::ios::binary};
  while (in) {
    const auto count = static_cast<size_t>(in.read(chunk.data(), std::ssize(chunk)).gcount());
    if (bytes.size() + count > max_file_bytes)
      throw UsageError{file.string(), "the file is over the limit of {} bytes", max_file_bytes};
    bytes.append(chunk, 0, count);
  }
  if (!in.eof()) throw UsageError{file.string(), "cannot read the file: {}", std::strerror(errno)};
  return bytes;
}

OutputFile::OutputFile(std::string name, std::function<void(std::ostream&)> write)
    : name{std::move(name)}, write{std::move(write)} {}

OutputFile::OutputFile(std::string name, std::string content)
    : name{std::move(name)}, write{[content = std::move(content)](std::ostream& out) { out << content; }} {}

void write_files(const fs::path& folder, const std::vector<OutputFile>& files,
                 const std::function<bool(const fs::path&)>& is_stale) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  if (failure) throw UsageError{folder.string(), "cannot make the folder: {}", failure.message()};
  std::map<fs::path, TemporaryFolder> drafts;  // by the folder that each lies in
  std::vector<std::pair<fs::path, fs::path>> moves;
  for (const OutputFile& file : files) {
    const fs::path path = folder / file.name;
    const fs::file_status status = fs::status(path, failure);
    if (!fs::status_known(status)) throw UsageError{path.string(), "cannot write the file: {}", failure.message()};
    if (fs::is_directory(status)) throw UsageError{path.string(), "a folder is in the way"};
    if (fs::is_other(status)) {
      write_content(file, path, path);
      continue;
    }
    const fs::path destination = followed(path), home = destination.parent_path();
    if (fs::path{file.name}.has_parent_path()) fs::create_directories(home, failure);
    auto held = hold_interrupts();
    moves.emplace_back(drafts.try_emplace(home, home).first->second.path() / path.filename(), destination);
    held.unlock();
    write_content(file, moves.back().first, path);
  }

  const FolderLock turn{folder};
  const auto held = hold_interrupts();
  for (const auto& [draft, destination] : moves) {
    fs::rename(draft, destination, failure);
    if (failure) throw UsageError{destination.string(), "cannot write the file: {}", failure.message()};
  }
  if (!is_stale) return;
  for (const fs::directory_entry& entry : fs::directory_iterator{folder}) {
    const bool is_new = std::ranges::count(files, entry.path().filename().string(), &OutputFile::name) > 0;
    if (!is_new && entry.is_regular_file(failure) && is_stale(entry.path())) fs::remove(entry);
  }
}

void write_file(const fs::path& file, std::string content) {
  write_files(fs::absolute(file).parent_path(), {{file.filename().string(), std::move(content)}});
}

TemporaryFolder::TemporaryFolder(const fs::path& parent) {
  const auto held = hold_interrupts();
  std::string name = fs::absolute(parent / ".convmill-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr)
    throw UsageError{parent.string(), "cannot write to the folder: {}", std::strerror(errno)};
  path_ = name;
}

bool TemporaryFolder::has_name_of(const fs::path& folder) {
  return folder.filename().string().starts_with(".convmill-");
}

void TemporaryFolder::remove() const {
  // During an interrupt, files may still be appearing in it.
  constexpr int most_attempts = 10;
  std::error_code failure;
  for (int attempt = 0; attempt < most_attempts && fs::exists(path_, failure); ++attempt)
    fs::remove_all(path_, failure);
}

}  // namespace convmill
