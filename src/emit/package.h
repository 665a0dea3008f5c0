#pragma once

#include "emit/program.h"
#include "support/files.h"
#include "support/lists.h"

namespace convmill {

/// Everything that `compile` writes, and how to build it.
struct Package {
  /// The header, the sources and the manifest. They refer to the program, which must outlive them.
  std::vector<OutputFile> files;
  /// The first holds the code.
  std::vector<std::string> sources;
  std::vector<std::string> cflags, ldflags;

  /// The binary file that one of the sources includes, if there is one.
  std::optional<std::string> weights_file;
  /// The text of NAME.json.
  std::string manifest;

  /// Has a file that includes the first source take its place. No model's name holds a hyphen, so `name` should.
  void wrap(const std::string& name, std::string text) { sources[0] = files.emplace_back(name, std::move(text)).name; }
  /// For a compiler: the sources, with the flags around them.
  std::vector<std::string> arguments() const { return concatenated({cflags, sources, ldflags}); }
};

/// Large code is dealt out to so many sources at most, which can be compiled at once.
Package make_package(const Program& program, size_t most_units = 1);

/// Whether a file is a source that convmill wrote for a model of this name.
bool is_generated_source(const std::filesystem::path& file, const std::string& name);

/// Whether NAME.h is a header of the system's that generated code or its callers may include, on some file system.
bool is_system_header(const std::string& name);

}  // namespace convmill
