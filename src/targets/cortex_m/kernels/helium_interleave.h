#pragma once

#include "targets/cortex_m/kernels/spread.h"

namespace convmill::cortex_m {

/// Makes a word of each value's bytes in four rows of an int8 image, with VST4.
///   kernel(x, out)    where x is the first real column of the first real row
struct HeliumInterleave {
  /// Along the four rows, and along the columns.
  Strip down, across;
  /// The bytes in a column, and those between the starts of rows.
  int64_t channels, row_pitch;
  int64_t padding;

  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
