#pragma once

#include "targets/cortex_m/kernels/meanings.h"

namespace convmill::cortex_m {

/// Multiplies rows by constant weights on Armv6-M, at three instructions for each product. Only unsigned bytes load in
/// one instruction, so a weight is a byte of the table plus `offset`, and a further sum of x alone makes up for that.
struct ThumbDot {
  DType dtype;
  /// A tile has 1 pixel and at most 8 channels.
  Tiling tiling;
  /// The length of a row.
  int64_t depth;
  int64_t offset;
  /// About how long a loop's code may be.
  int64_t loop_bytes;

  std::vector<int64_t> table(const Matrix& weights) const;
  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
