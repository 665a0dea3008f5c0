#pragma once

#include "emit/program.h"

namespace convmill {

struct Source {
  std::string text;
  std::vector<std::string> ldflags;
  /// Further files, which have kernels that `text` only declares.
  std::vector<std::string> units;
};

/// NAME.c: the kernels, and the function that calls them in turn. With `most_units` over 1, long code is split.
Source c_source(const Program& program, size_t most_units = 1);

/// The address of a tensor that is not a constant, as C inside that function.
std::string c_address(const Program& program, const Location& location);
/// The same as a pointer to elements of this type.
std::string c_pointer(const Program& program, const Location& location, DType dtype);

}  // namespace convmill
