#pragma once

#include "driver/compile.h"

namespace convmill {

/// One HTML page that needs no other file and runs no script: the layers, the arena, the constants and the loops.
std::string html_report(const Compilation& compilation);

}  // namespace convmill
