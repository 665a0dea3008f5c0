#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "targets/target.h"

namespace convmill {

/// The flash that a program takes: its constants and its code.
struct FlashSize {
  int64_t bytes;
  /// The compiler that it was measured with. Without one, it is an upper bound.
  std::optional<std::string> compiler;
};

FlashSize flash_bound(const Program& program, const Target& target);

/// Builds the program if this machine has the target's compiler, and otherwise gives the bound. Throws ModelError if
/// that is over the limit. So a compiler has a say in whether a program is accepted, but never in what it is.
FlashSize flash_within(int64_t limit, const Program& program, const Target& target);

}  // namespace convmill
