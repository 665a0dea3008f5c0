#pragma once

#include "import/relay/operators.h"

/// Resizing along `dimensions` axes, which is 2 or 3.
namespace convmill::importer::relay {

ValueId upsampling(Node& node, size_t dimensions);
ValueId resize(Node& node, size_t dimensions);

}  // namespace convmill::importer::relay
