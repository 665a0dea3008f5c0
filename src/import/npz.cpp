#include "import/npz.h"

#include <unzip.h>

#include <memory>

#include "import/common/budget.h"
#include "import/common/refusal.h"
#include "import/npy.h"

namespace convmill::importer {
namespace {

void check(int status) {
  if (status < 0) throw refusal("the .npz archive is damaged, or packed in a way that NumPy does not use");
}

std::string current_name(unzFile archive) {
  unz_file_info64 info{};
  check(unzGetCurrentFileInfo64(archive, &info, nullptr, 0, nullptr, 0, nullptr, 0));
  std::string name(info.size_filename, '\0');
  check(unzGetCurrentFileInfo64(archive, nullptr, name.data(), name.size(), nullptr, 0, nullptr, 0));
  return name.ends_with(".npy") ? name.substr(0, name.size() - 4) : name;
}

/// The size that an entry declares is not trusted: memory is taken only as bytes arrive.
std::string current_content(unzFile archive, Budget& budget) {
  check(unzOpenCurrentFile(archive));
  std::string content, chunk(size_t{1} << 16, '\0');
  while (const int count = unzReadCurrentFile(archive, chunk.data(), chunk.size())) {
    check(count);
    budget.spend(count);
    content.append(chunk, 0, count);
  }
  check(unzCloseCurrentFile(archive));
  return content;
}

}  // namespace

std::map<std::string, Array> read_npz(const std::filesystem::path& file) {
  const std::unique_ptr<void, int (*)(unzFile)> archive{unzOpen64(file.c_str()), unzClose};
  if (!archive) throw refusal("this is not a .npz archive, or it is empty or cut short");
  Budget budget;
  budget.allow_for_file(static_cast<int64_t>(std::filesystem::file_size(file)));
  std::map<std::string, Array> arrays;
  for (int status = unzGoToFirstFile(archive.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(archive.get())) {
    check(status);
    const std::string name = current_name(archive.get());
    arrays.emplace(
        name, blame("array " + quote(name), [&] { return parse_npy("", current_content(archive.get(), budget)); }));
  }
  return arrays;
}

}  // namespace convmill::importer
