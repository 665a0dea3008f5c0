#pragma once

#include "emit/program.h"

namespace convmill {

/// `int NAME_run(...)`, or another function with its parameters, without a semicolon.
std::string run_signature(const Program& program, std::string_view function = "run", std::string parameters = "");

/// The text of NAME.h.
std::string c_header(const Program& program);

}  // namespace convmill
