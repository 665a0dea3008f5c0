#pragma once

#include "targets/cortex_m/kernels/meanings.h"

namespace convmill::cortex_m {

/// Multiplies rows by constant weights with VMLADAV, a tile of at most 6 sums at a time. A weight is a byte of the
/// table plus `offset`.
struct HeliumDot {
  DType dtype;
  Tiling tiling;
  /// The length of a row, which is at least `lanes`.
  int64_t depth;
  /// 16 for int8 with no offset, or 8.
  int64_t lanes, offset;
  /// About how long a loop's code may be.
  int64_t loop_bytes;

  int64_t vectors() const { return ceil_div(depth, lanes); }
  /// A row's last vector starts early rather than end late.
  static ir::Walk walk(int64_t depth, int64_t lanes);
  std::vector<int64_t> table(const Matrix& weights) const;
  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
