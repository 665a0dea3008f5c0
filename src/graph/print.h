#pragma once

#include <string>
#include <string_view>

#include "graph/graph.h"

namespace convmill::graph {

/// A short lower-case identifier, such as "conv2d", "max_pool" or "add".
std::string_view name_of(const Op& op);

/// The attributes that the result's type does not show, each after a comma. Long lists are abridged.
std::string attributes_of(const Op& op);

/// The graph as text, a line for each node.
std::string to_string(const Graph& graph);

}  // namespace convmill::graph
