#pragma once

#include "emit/program.h"

namespace convmill {

/// The statements, between those that set the thread's floating-point mode and those that restore it. That is if the
/// dialect has such a mode, and the program has floats.
std::string in_float_mode(const Program& program, const std::string& statements);

}  // namespace convmill
