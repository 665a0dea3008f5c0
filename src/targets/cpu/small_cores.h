#pragma once

#include <cstdint>

#include "schedule/schedule.h"
#include "targets/cpu/isa.h"

/// Schedules for a core that has few registers, and reads its weights from flash.
namespace convmill::cpu {

struct SmallTile {
  int64_t pixels, channels;
  /// Without vectors, the tile is unrolled for the C compiler.
  const Isa* vectors = nullptr;
  /// The most scratch that it may take for weights.
  int64_t scratch_bytes = 0;
};

/// A float convolution in tiles of at most that size. Its weights are as small as they can be. If many pixels use
/// them, each tile's are expanded to RAM once.
Lowered schedule_small_tiles(const SmallTile& tile, const graph::Graph& graph, const graph::Layer& layer);

/// Puts the last axis of an integer softmax along the lanes, which leaves only each row's reciprocal scalar. The
/// instruction set needs `gather` and `reduce_lanes`.
void vectorize_integer_softmax(ir::Schedule& s, const Isa& isa);

}  // namespace convmill::cpu
