#pragma once

#include <string>

#include "driver/compile.h"

namespace convmill {

/// Lines that give a model's RAM and flash, in total and by part.
std::string size_summary(const Compilation& compilation);

}  // namespace convmill
