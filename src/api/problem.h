#pragma once

#include "convmill/conv2d.h"
#include "graph/layers.h"

namespace convmill::gpu {

DType dtype_of(Type type);

/// Everything that a convolution's kernels depend on.
struct Problem {
  Layout input, filter, output;
  Conv2d conv;
  bool has_residual = false;

  /// Equal for equal problems, and only for those.
  std::string key() const;
};

/// A problem as one layer. The graph's inputs are named "input", "filter", "bias", "residual" and "beta".
struct Statement {
  /// Throws Error if the types or shapes do not go together. A filter that is given is a constant, not an input.
  explicit Statement(const Problem& problem, const std::optional<Array>& filter = {});

  graph::Graph graph;
  graph::Layer layer;
};

}  // namespace convmill::gpu
