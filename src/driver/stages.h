#pragma once

#include "driver/compile.h"

namespace convmill {

enum class Stage : uint8_t { graph, loops, scheduled, source };

/// A stage as text.
std::string show(const Compilation& compilation, Stage stage);

/// One layer's loops before they were scheduled.
ir::Kernel plain_loops(const Compilation& compilation, size_t layer);

}  // namespace convmill
