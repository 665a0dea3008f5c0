#pragma once

#include "driver/compile.h"

namespace convmill {

/// Runs each stage before the source against the one before it, on the interpreter: the graph's passes, each layer's
/// plain loops, and its scheduled loops. Describes the first that differs. Each layer gets the reference's inputs.
std::optional<std::string> first_wrong_stage(const Compilation& compilation, const std::vector<Array>& inputs);

}  // namespace convmill
