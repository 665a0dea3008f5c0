#pragma once

#include "driver/compile.h"

namespace convmill {

enum class Stage : uint8_t { graph, loops, schedule, scheduled, threads, source };

/// A stage as text. Throws UsageError if the target does not have it.
std::string show(const Compilation& compilation, Stage stage);

/// One layer at a stage from `loops` to `threads`.
std::string show(const Step& step, Stage stage);

}  // namespace convmill
