#pragma once

#include "targets/cortex_m/kernels/dsp_finish.h"

namespace convmill::cortex_m {

/// Adds two 8-bit tensors. The reference brings both to a common scale, which for the one with the larger scale is a
/// shift by 19, and for the other is a look-up here. The table has a word for each byte, then the finish's constants.
///   kernel(shifted, looked_up, table, out)
struct TableAdd {
  static constexpr int64_t shift = 19;

  Isa isa;
  DType dtype;
  int64_t count;
  /// Whether the shifted operand is subtracted.
  bool subtracts;
  /// Without the DSP extension, and with Helium, it leaves the sums.
  DspFinish finish;

  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
