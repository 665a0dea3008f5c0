#pragma once

#include <cstdint>
#include <optional>

#include "graph/graph.h"

namespace convmill::graph {

/// How the result of an Unfold moves through memory, so that the slices which two windows share are copied only once.
///
/// Each pixel has a run of channels for each tap. If the whole image starts one run later, every tap holds what the
/// next tap held before, and only the last is new:
///
///     memory     a0 a1 a2 b0 b1 b2          a0 a1 a2 a3 b1 b2 b3       pixels a and b, of slices 0 to 3
///     window 0   |------| |------|     window 1 |------| |------|
///
/// With a dilation, a window shares slices with the one `period` before it, so that many take turns.
struct Sliding {
  int64_t period;
  /// The taps that are new in each window.
  int64_t new_taps;
  /// The bytes by which a window moves, and those of the block within which it does so.
  int64_t advance, block;

  /// Of the volumes' type. There is none unless windows share slices, and those that take turns fit in one volume.
  static std::optional<Sliding> of(const Unfold& unfold, const TensorType& volumes);
  /// For a value that is the result of an Unfold that slides.
  static std::optional<Sliding> of(const Graph& graph, ValueId value);

  int64_t bytes() const { return period * block; }
};

}  // namespace convmill::graph
