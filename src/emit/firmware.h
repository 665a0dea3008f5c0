#pragma once

#include "emit/package.h"

namespace convmill {

/// The ways in which firmware projects take in a library.
enum class LibraryFormat : uint8_t { arduino, zephyr };

/// Moves all the files to the folder "src", and adds what the project's build reads. Throws UsageError
/// unless the target is `c` or a Cortex-M, which need no flags of their own.
void make_library(Package& package, const Program& program, LibraryFormat format);

}  // namespace convmill
