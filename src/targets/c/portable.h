#pragma once

#include "targets/target.h"

namespace convmill {

/// Strict C99, for any compiler.
Target portable_target();

/// Loops that use no instruction, for any layer. Every target falls back on these.
Lowered schedule_portable(const graph::Graph& graph, const graph::Layer& layer);

}  // namespace convmill
