#pragma once

#include "targets/target.h"

namespace convmill::wasm {

Target simd_target(const TargetOptions& options = {});

/// An ES module that loads the program's .wasm, and runs it on typed arrays.
std::string module_text(const Program& program);

}  // namespace convmill::wasm
