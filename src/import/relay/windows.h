#pragma once

#include "import/relay/operators.h"

/// The operators that slide a window along `dimensions` axes, which is 1, 2 or 3.
namespace convmill::importer::relay {

ValueId conv(Node& node, size_t dimensions);
ValueId conv_transpose(Node& node, size_t dimensions);
/// The kernel's shape, if the call gives `channels` and `kernel_size`.
std::optional<Shape> kernel_shape(Node& node, size_t dimensions, bool is_transposed);

ValueId pool(Node& node, graph::Pool2d::Kind kind, size_t dimensions);
ValueId pool_whole(Node& node, graph::Pool2d::Kind kind);
ValueId adaptive_pool(Node& node, graph::Pool2d::Kind kind);

ValueId adaptive_pool3d(Node& node, graph::Pool2d::Kind kind);
ValueId to_space(Node& node);
ValueId to_depth(Node& node);

}  // namespace convmill::importer::relay
