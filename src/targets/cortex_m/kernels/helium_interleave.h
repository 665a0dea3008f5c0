#pragma once

#include "targets/cortex_m/kernels/meanings.h"

namespace convmill::cortex_m {

/// Makes a word of each place's values in four rows of int8, or in two of int16, with VST4 or VST2.
///   kernel(x, out)    where x is the first real column of the first real row
struct HeliumInterleave {
  /// Bytes may widen to int16.
  Conversion conversion;
  /// Along those rows, and along the columns.
  Strip down, across;
  /// The elements in a column, and those between the starts of rows.
  int64_t channels, row_pitch;

  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
