#pragma once

#include "targets/cortex_m/asm/assembly.h"

namespace convmill::cortex_m {

/// Part of an image's row, as a kernel reads it: `before` columns of padding, `count` real ones, `after` of padding.
struct Strip {
  int64_t before, count, after;

  int64_t columns() const { return before + count + after; }
  bool operator==(const Strip&) const = default;
};

/// Copies the channels of each column of a strip, to columns that lie further apart.
///   kernel(x, out)    where x is the first real column
struct Spread {
  Isa isa;
  /// The DSP extension can widen bytes to int16; otherwise the two are the same.
  DType from, to;
  Strip strip;
  /// The elements in a column, and those between the starts of columns, in x and in out.
  int64_t channels, pitch, out_pitch;
  int64_t padding;

  /// The channel that lands in a column's place. Widening swaps the middle two of every four.
  int64_t channel_at(int64_t place) const;
  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
