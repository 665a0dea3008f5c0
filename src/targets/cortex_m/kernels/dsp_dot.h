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

/// Multiplies rows of int16 by constant weights, a tile of at most 8 sums at a time, and finishes those.
struct DspDot {
  Tiling tiling;
  /// The length of a row, which is even.
  int64_t depth;
  /// Paired weights need a finish that scales.
  Packing packing;
  int64_t offset;
  DspFinish finish;
  /// About how long a loop's code may be.
  int64_t loop_bytes;
  /// A row is so many equal runs, which are read side by side. If each row starts one run after the last, as the
  /// windows of a convolution do, neighbouring pixels then share their loads.
  int64_t runs = 1;

  static ir::Walk walk(int64_t depth, int64_t runs);

  bool is_raised(int64_t channel) const { return packing == Packing::paired && channel % 2 == 1; }
  /// `numbers` are those of a TabledScaling, if the finish scales.
  std::vector<int64_t> table(const Matrix& weights, const Matrix& numbers) const;
  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
