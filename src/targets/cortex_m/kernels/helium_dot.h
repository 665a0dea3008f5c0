#pragma once

#include "targets/cortex_m/asm/assembly.h"

namespace convmill::cortex_m {

/// Multiplies rows by constant weights with VMLADAV, a tile of at most 6 sums at a time. A weight is a byte of the
/// table plus `offset`. A row's last vector starts early rather than end late, with zeros for weights where it
/// overlaps.
///   kernel(x, table, out, count)    for `count` times `pixels` rows
struct HeliumDot {
  DType dtype;
  /// Of one tile, whose channels are even; and the number of tiles along the channels.
  int64_t pixels, channels, tiles;
  /// The length of a row, which is at least `lanes`, and the elements between the starts of rows, in x and in out.
  int64_t depth, pitch, out_pitch;
  /// 16 for bytes with no offset, or 8.
  int64_t lanes, offset;
  /// The largest `count`, and about how long a loop's code may be.
  int64_t most, loop_bytes;

  /// What is added to each value of x, so that 16 lanes are signed.
  int64_t lift() const { return lanes == 16 && dtype == DType::uint8 ? -128 : 0; }
  int64_t vectors() const { return ceil_div(depth, lanes); }
  std::vector<int64_t> table(const std::function<int64_t(int64_t, int64_t)>& weight) const;
  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
