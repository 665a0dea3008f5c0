#pragma once

#include "targets/cortex_m/kernels/meanings.h"

namespace convmill::cortex_m {

/// Takes a strip of pixels apart into a line for each channel, so that neighbouring taps share a word.
///   kernel(x, out)    where x is the first real column
struct Planes {
  Isa isa;
  /// To int16. Armv6-M loads unsigned numbers most cheaply, so there bytes become uint8.
  Conversion conversion;
  /// It has an even number of columns.
  Strip strip;
  /// The channels to take, and the elements between the starts of columns.
  int64_t channels, pitch;

  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
