#pragma once

#include "cli/commands.h"

namespace convmill {

struct Loaded {
  Compilation compilation;
  /// The tensors of the `--input` files.
  std::vector<Array> inputs;
};

/// Reads the files that a request names, and compiles its model.
Loaded load(const Request& request);

}  // namespace convmill
