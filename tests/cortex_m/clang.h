#pragma once

#include "driver/board.h"
#include "support/error.h"
#include "support/process.h"

namespace convmill {

/// Makes an object of the same name from a C file, with clang and the GNU toolchain's C library.
inline void build_with_clang(const Board& board, const std::vector<std::string>& flags, const std::string& source,
                             const std::filesystem::path& folder) {
  const std::filesystem::path library =
      run_process({"arm-none-eabi-gcc", "-print-file-name=libc.a"}, folder).value().output;
  std::vector<std::string> words{
      "clang", "--target=arm-none-eabi", "-fshort-enums", "-idirafter", library.parent_path() / "../include", "-c",
      source};
  for (const auto* more : {&board.flags, &flags}) words.insert(words.end(), more->begin(), more->end());
  const ProcessResult result = run_process(words, folder).value();
  if (result.status != 0) throw ToolError{"clang", "{}", result.output};
}

}  // namespace convmill
