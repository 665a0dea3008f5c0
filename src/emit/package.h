#pragma once

#include "emit/program.h"
#include "support/files.h"

namespace convmill {

/// Everything that `compile` writes, and how to build it.
struct Package {
  /// The header, the sources and the manifest. They refer to the program, which must outlive them.
  std::vector<OutputFile> files;
  /// The first holds the code.
  std::vector<std::string> sources;
  std::vector<std::string> cflags, ldflags;
};

Package make_package(const Program& program);

}  // namespace convmill
