#pragma once

#include "targets/gemmini/instructions.h"

namespace convmill::gemmini {

/// A convolution's layer, recast for hardware that requantises with one scale and no zero point: the filter is rounded
/// again to its largest scale, and the bias holds the result's zero point.
struct SharedScale {
  /// The layer, and a copy of the graph with its new constants.
  graph::Graph graph;
  graph::Layer layer;
  ReadOut read_out;
  /// Set if the new rounding is likely to ruin the layer.
  std::optional<std::string> warning;

  /// The weights must be constant and fit int8. Throws ir::ScheduleError if the accelerator cannot finish the layer.
  static SharedScale of(const graph::Graph& graph, const graph::Layer& layer);
};

}  // namespace convmill::gemmini
