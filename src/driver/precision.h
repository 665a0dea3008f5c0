#pragma once

#include "targets/target.h"

namespace convmill {

/// Gives the graph's floats the type that was asked for, or one that the target has. Returns the least exact
/// arithmetic that they then pass through.
Precision set_precision(graph::Graph& graph, const Target& target, std::optional<Precision> asked);

/// How far floats may lie from the reference's, as a share of the largest expected magnitude.
struct Tolerance {
  double of_layer, of_model;
};
Tolerance tolerance_of(Precision precision);

}  // namespace convmill
