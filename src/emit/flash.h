#pragma once

#include <map>
#include <span>

#include "emit/c_expr.h"
#include "emit/program.h"

namespace convmill {

/// What kernels will take of flash. Their constants count exactly. Their code is up to the C compiler, so it is
/// estimated from its text, on the high side.
class FlashModel {
 public:
  explicit FlashModel(const Dialect& dialect) : is_cuda_{dialect.is_cuda} {}

  /// Of a program with these kernels, so many of which run in bands. A kernel is known again by its address.
  int64_t estimate(std::span<const ir::Kernel* const> kernels, int64_t in_bands);

 private:
  bool is_cuda_;
  /// The functions that each kernel needs, with their sizes. Equal texts are emitted once.
  std::map<const ir::Kernel*, std::map<std::string, int64_t>> functions_;
};

}  // namespace convmill
