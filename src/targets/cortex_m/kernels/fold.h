#pragma once

#include <array>

#include "targets/cortex_m/kernels/meanings.h"

namespace convmill::cortex_m {

/// The largest value, or the int32 sum, of each channel in each of some windows. It needs the DSP extension.
///   kernel(x, out)    where x is the first real tap
struct Fold {
  Isa isa;
  /// Of 8 or 16 bits.
  DType dtype;
  bool is_max;
  int64_t windows;
  /// The taps. Those on padding take no part.
  Strip down, across;
  int64_t channels;
  /// The elements of x between windows, between their rows, and between their columns.
  std::array<int64_t, 3> strides;
  /// What a sum takes from each tap.
  int64_t origin = 0;

  DType result_type() const { return is_max ? dtype : DType::int32; }
  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
