#pragma once

#include "graph/graph.h"
#include "ir/expr.h"

namespace convmill {

/// One element of an elementwise node's result, given one of each input. All are in their stored types.
ir::Expr lower_elementwise(const graph::Graph& graph, const graph::Node& node, const std::vector<ir::Expr>& inputs);

}  // namespace convmill
