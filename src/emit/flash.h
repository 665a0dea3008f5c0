#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "emit/program.h"

namespace convmill {

/// The most that gcc and clang make of a target's code at -O2. The defaults suit any processor with vectors.
struct CodeSizes {
  /// Bytes for a line of assembly, and for an operator, access or statement of C.
  int64_t assembly_line = 4, operation = 4;
  /// Unrolling and vectorising make at most so many copies of a loop's body, and add at most so many operations.
  int64_t loop_copies = 8, loop_growth = 600;
  int64_t constant_alignment = 64;
  /// Whether the routines of the C library and of the compiler become part of the image.
  bool links_library = false;
};

/// An upper bound on what kernels will take of flash. Of a GPU's, only the constants count.
class FlashBound {
 public:
  FlashBound(const Dialect& dialect, const CodeSizes& sizes) : is_cuda_{dialect.is_cuda}, sizes_{sizes} {}

  /// Of a program with these kernels, so many of which run in bands. A kernel is known again by its address.
  int64_t of(std::span<const ir::Kernel* const> kernels, int64_t in_bands);
  int64_t of(const Program& program);

 private:
  /// What a kernel needs, with the sizes: functions by their text, which is emitted once, and the library's routines.
  using Parts = std::map<std::string, int64_t>;
  Parts parts_of(const ir::Kernel& kernel) const;

  bool is_cuda_;
  CodeSizes sizes_;
  std::map<const ir::Kernel*, Parts> parts_;
};

}  // namespace convmill
