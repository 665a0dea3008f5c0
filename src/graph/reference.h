#pragma once

#include <functional>
#include <vector>

#include "graph/graph.h"

/// The reference evaluator: plain loops that define what each operator means. It shares no code with lowering.
namespace convmill::graph {

/// The result of one of the graph's nodes, given its inputs' elements.
Array evaluate(const Graph& graph, const Node& node, const std::vector<Array>& inputs);

/// The graph's outputs. States that `inputs` leaves out are as after a reset. `observe`, if given, is shown each node's
/// result.
std::vector<Array> evaluate(const Graph& graph, const std::vector<Array>& inputs,
                            const std::function<void(const Node&, const Array&)>& observe = {});

}  // namespace convmill::graph
