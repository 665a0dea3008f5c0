#pragma once

#include <vector>

#include "import/relay/program.h"

namespace convmill::importer::relay {

/// Builds the graph of a program whose operators are all supported, with every call of a function inlined. `inputs`
/// stand for the entry's parameters. One without a shape gets that which its first use implies, and becomes a port
/// only then, out of order.
graph::Graph inline_program(const Program& program, const std::vector<Array>& constants,
                            std::vector<DeclaredInput>& inputs, const ImportOptions& options, Budget& budget);

}  // namespace convmill::importer::relay
