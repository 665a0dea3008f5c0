#pragma once

#include "targets/cortex_m/kernels/meanings.h"

namespace convmill::cortex_m {

/// Depthwise sums for part of a row, from what HeliumInterleave leaves. Gathering a channel's words from four columns
/// gives a patch of 4 x 4 taps in one vector, so that a window of up to that size is one VMLADAV. In int16 it is 2 x 4.
///   kernel(x, table, out)    where x is indexed by patch down, column, channel and row
struct HeliumDepthwise {
  /// Of x and the table: int8 or int16.
  DType dtype;
  /// Of the result, and of x.
  int64_t columns, in_columns;
  int64_t taps_down, taps_across, stride, dilation;
  /// Of x, and the filters on each.
  int64_t channels, multiplier;
  int64_t out_pitch;
  /// With 2, each patch also gives the result below, from weights that are shifted down a row.
  int64_t rows = 1, out_row_pitch = 0;

  /// Whether `rows` may be 2.
  bool has_spare_row() const { return dtype == DType::int8 && taps_down < 4 && taps_across <= 4 && multiplier == 1; }
  int64_t patch_rows() const { return 4 / size_of(dtype); }
  int64_t patches_down() const { return ceil_div(taps_down, patch_rows()); }
  int64_t patches_across() const { return ceil_div(taps_across, 4); }
  /// The code for a column is straight, so there can be only so many.
  int64_t most_columns(int64_t loop_bytes) const {
    return loop_bytes / (20 * rows * patches_down() * patches_across());
  }
  /// The order in which it reads a window, which is that of each filter's weights in the table.
  ir::Walk walk() const;
  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
