#pragma once

#include <span>

#include "emit/c_expr.h"
#include "emit/program.h"

namespace convmill {

/// The statements of the run function for a chain. `calls` has the call of each of its layers' kernels, with `$NAME`
/// for each parameter that is not a constant.
std::string c_turns(const Program& program, const Turns& turns, std::span<const std::string> calls, Prelude& prelude);

}  // namespace convmill
