#pragma once

#include "emit/program.h"

namespace convmill {

/// `int NAME_run(...)`, without a semicolon.
std::string run_signature(const Program& program);

/// The text of NAME.h.
std::string c_header(const Program& program);

}  // namespace convmill
