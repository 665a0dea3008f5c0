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
  fs::create_directories(folder, failure);
  if (failure) throw UsageError{folder.string(), "cannot make the folder: {}", failure.message()};
  const TemporaryFolder draft{folder};
  for (const OutputFile& file : files) {
    const fs::path destination = folder / file.name;
    if (fs::is_directory(destination, failure)) throw UsageError{destination.string(), "a folder is in the way"};
    std::ofstream out{draft.path() / file.name, std::ios::binary};
    file.write(out);
    out.close();
    if (!out) throw UsageError{destination.string(), "cannot write the file: {}", std::strerror(errno)};
  }
  for (const OutputFile& file : files) {
    fs::rename(draft.path() / file.name, folder / file.name, failure);
    if (failure) throw UsageError{(folder / file.name).string(), "cannot write the file: {}", failure.message()};
  }
}

TemporaryFolder::TemporaryFolder(const fs::path& parent) {
  std::string name = fs::absolute(parent / ".convmill-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr)
    throw UsageError{parent.string(), "cannot write to the folder: {}", std::strerror(errno)};
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace convmill
