#pragma once

#include "targets/cortex_m/asm/assembly.h"

namespace convmill::cortex_m {

/// The largest value, or the int32 sum, of each channel in each of some windows. It needs the DSP extension.
///   kernel(x, out)
struct Fold {
  Isa isa;
  /// Of 8 or 16 bits.
  DType dtype;
  bool is_max;
  /// The extents of x, and the elements between neighbours along each: windows, their rows and columns, and channels.
  Shape shape;
  std::vector<int64_t> strides;

  DType result_type() const { return is_max ? dtype : DType::int32; }
  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
