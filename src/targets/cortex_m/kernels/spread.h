#pragma once

#include "targets/cortex_m/kernels/meanings.h"

namespace convmill::cortex_m {

/// Copies the channels of each column of a strip, to columns that lie further apart.
///   kernel(x, out)    where x is the first real column
struct Spread {
  Isa isa;
  /// The DSP extension can widen bytes to int16, or take 128 from unsigned ones. Otherwise nothing changes.
  Conversion conversion;
  Strip strip;
  /// The elements in a column, and those between the starts of columns, in x and in out.
  int64_t channels, pitch, out_pitch;

  /// For a copy with these two loops.
  static Spread of(Isa isa, DType from, int64_t origin, const ir::SiteNest& nest, const ir::Var& channel);
  /// Where a channel lands in its column. Widening swaps the middle two of every four.
  static ir::Expr place_of(const ir::Expr& channel, int64_t channels, bool widens);
  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
