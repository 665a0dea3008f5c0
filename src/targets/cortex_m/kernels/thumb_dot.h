#pragma once

#include "targets/cortex_m/asm/assembly.h"

namespace convmill::cortex_m {

/// Multiplies rows by constant weights on Armv6-M, at three instructions for each product. Only unsigned bytes load in
/// one instruction, so a weight is a byte of the table plus `offset`, and a further sum of x alone makes up for that.
///   kernel(x, table, out, count)    for `count` rows
struct ThumbDot {
  DType dtype;
  /// Of one tile, which has 1 pixel and at most 8 channels; and the number of tiles along the channels.
  int64_t pixels, channels, tiles;
  /// The length of a row, and the elements between the starts of rows, in x and in out.
  int64_t depth, pitch, out_pitch;
  int64_t offset;
  /// The largest `count`, and about how long a loop's code may be.
  int64_t most, loop_bytes;

  std::vector<int64_t> table(const std::function<int64_t(int64_t, int64_t)>& weight) const;
  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
