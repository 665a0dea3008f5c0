#pragma once

#include "targets/cortex_m/kernels/dsp_finish.h"

namespace convmill::cortex_m {

/// How a table holds weights. A word has those of two neighbouring inputs, for SMLAD.
enum class Packing : uint8_t {
  /// Each half is 256 * b + a, for two channels. SMLAD on the word gives 256 * sum(b) + sum(a), and SMLAD on its
  /// extended low bytes gives sum(a). That takes one extension for the two channels, and no more flash than bytes.
  paired,
  /// Each half has a byte for each of two channels, to which `offset` is added.
  bytes,
  /// Each half is a weight.
  halves
};

/// Multiplies rows of int16 by constant weights, a tile of sums at a time, and finishes those.
///   kernel(x, table, out, count)    for `count` times `pixels` rows
struct DspDot {
  /// Of one tile, which has at most 8 sums; and the number of tiles along the channels.
  int64_t pixels, channels, tiles;
  /// The even length of a row, and the elements between the starts of rows, in x and in out.
  int64_t depth, pitch, out_pitch;
  Packing packing;
  int64_t offset;
  DspFinish finish;
  /// The largest `count`, and about how long a loop's code may be.
  int64_t most, loop_bytes;

  bool is_raised(int64_t channel) const { return packing == Packing::paired && channel % 2 == 1; }
  /// The table for channels whose weights, and whose numbers from a FinishPlan, these give.
  std::vector<int64_t> table(const std::function<int64_t(int64_t, int64_t)>& weight,
                             std::span<const std::vector<int64_t>> numbers) const;
  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
