#pragma once

#include "targets/cortex_m/kernels/spread.h"

namespace convmill::cortex_m {

/// Takes a strip of pixels apart into a line of int16 for each channel, so that neighbouring taps share a word.
///   kernel(x, out)    where x is the first real column
struct Planes {
  Isa isa;
  DType from;
  /// It has an even number of columns.
  Strip strip;
  /// The channels to take, and the elements between the starts of columns.
  int64_t channels, pitch;
  int64_t padding;

  /// What is added to each value. Armv6-M loads unsigned numbers most cheaply.
  int64_t lift() const { return isa == Isa::thumb && from == DType::int8 ? 128 : 0; }
  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
