#include "support/files.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "support/error.h"

namespace convmill {

namespace fs = std::filesystem;

std::string read_file(const fs::path& file) {
  std::error_code failure;
  const uintmax_t size = fs::file_size(file, failure);
  if (failure) throw UsageError{file.string(), "cannot read the file: {}", failure.message()};
  if (size > max_file_bytes)
    throw UsageError{file.string(), "the file has {} bytes, over the limit of {}", size, max_file_bytes};
  std::string bytes(size, '\0');
  if (!std::ifstream{file, std::ios::binary}.read(bytes.data(), std::ssize(bytes)))
    throw UsageError{file.string(), "cannot read the file: {}", std::strerror(errno)};
  return bytes;
}

OutputFile::OutputFile(std::string name, std::function<void(std::ostream&)> write)
    : name{std::move(name)}, write{std::move(write)} {}

OutputFile::OutputFile(std::string name, std::string content)
    : name{std::move(name)}, write{[content = std::move(content)](std::ostream& out) { out << content; }} {}

void write_files(const fs::path& folder, const std::vector<OutputFile>& files) {
  std::error_code failure;
  auto held = hold_interrupts();
  fs::create_directories(folder, failure);
  if (failure) throw UsageError{folder.string(), "cannot make the folder: {}", failure.message()};
  const TemporaryFolder draft{folder};
  held.unlock();
  for (const OutputFile& file : files) {
    const fs::path destination = folder / file.name;
    if (fs::is_directory(destination, failure)) throw UsageError{destination.string(), "a folder is in the way"};
    std::ofstream out{draft.path() / file.name, std::ios::binary};
    file.write(out);
    out.close();
    if (!out) throw UsageError{destination.string(), "cannot write the file: {}", std::strerror(errno)};
  }
  held = hold_interrupts();
  for (const OutputFile& file : files) {
    fs::rename(draft.path() / file.name, folder / file.name, failure);
    if (failure) throw UsageError{(folder / file.name).string(), "cannot write the file: {}", failure.message()};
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

void TemporaryFolder::remove() const {
  // During an interrupt, files may still be appearing in it.
  constexpr int most_attempts = 10;
  std::error_code failure;
  for (int attempt = 0; attempt < most_attempts && fs::exists(path_, failure); ++attempt)
    fs::remove_all(path_, failure);
}

}  // namespace convmill
