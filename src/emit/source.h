#pragma once

#include "emit/program.h"

namespace convmill {

struct Source {
  std::string text;
  std::vector<std::string> ldflags;
};

/// NAME.c: the kernels, and the function that calls them in turn.
Source c_source(const Program& program);

/// The address of a tensor that is not a constant, as C inside that function.
std::string c_address(const Program& program, const Location& location);
/// The same as a pointer to elements of this type.
std::string c_pointer(const Program& program, const Location& location, DType dtype);

}  // namespace convmill
