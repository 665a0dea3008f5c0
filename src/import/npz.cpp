#include "import/npz.h"

#include <unzip.h>

#include <algorithm>
#include <memory>

#include "import/common/budget.h"
#include "import/common/refusal.h"
#include "import/npy.h"

namespace convmill::importer {
namespace {

void check(int status) {
  if (status < 0) throw refusal("the .npz archive is damaged, or packed in a way that NumPy does not use");
}

/// An archive in memory, which minizip reads as it would a file.
struct ZipBytes {
  std::string_view bytes;
  size_t position = 0;

  static ZipBytes& of(void* stream) { return *static_cast<ZipBytes*>(stream); }

  unzFile open() {
    zlib_filefunc64_def calls{.opaque = this};
    calls.zopen64_file = [](void* self, const void*, int) { return self; };
    calls.zclose_file = calls.zerror_file = [](void*, void*) { return 0; };
    calls.ztell64_file = [](void*, void* self) -> ZPOS64_T { return of(self).position; };
    calls.zread_file = [](void*, void* self, void* buffer, uLong size) -> uLong {
      const size_t count = of(self).bytes.copy(static_cast<char*>(buffer), size, of(self).position);
      of(self).position += count;
      return count;
    };
    calls.zseek64_file = [](void*, void* self, ZPOS64_T offset, int origin) -> long {
      auto& [all, at] = of(self);
      const size_t start = origin == ZLIB_FILEFUNC_SEEK_END ? all.size() : origin == ZLIB_FILEFUNC_SEEK_CUR ? at : 0;
      at = std::min<ZPOS64_T>(start + offset, all.size());
      return 0;
    };
    return unzOpen2_64("", &calls);
  }
};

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

bool is_npz(std::string_view bytes) { return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6"); }

std::map<std::string, Array> read_npz(std::string_view bytes) {
  ZipBytes source{bytes};
  const std::unique_ptr<void, int (*)(unzFile)> archive{source.open(), unzClose};
  if (!archive) throw refusal("this is not a .npz archive, or it is empty or cut short");
  Budget budget;
  budget.allow_for_file(std::ssize(bytes));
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
