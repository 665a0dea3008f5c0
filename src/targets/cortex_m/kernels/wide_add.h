#pragma once

#include "targets/cortex_m/kernels/dsp_finish.h"

namespace convmill::cortex_m {

/// Adds two int16 tensors, with the DSP extension or Helium. The reference brings both to a common scale, which for the
/// one with the larger scale is a shift by 14. The table has the finish's constants, after one word that is not used.
///   kernel(shifted, scaled, table, out)
struct WideAdd {
  static constexpr int64_t shift = 14;

  Isa isa;
  int64_t count;
  /// What each operand is multiplied by: 1, or for one of them -1.
  int64_t shifted_sign, scaled_sign;
  /// Of at most a half, for the scaled operand times 2^15.
  Multiplier multiplier;
  /// With Helium it leaves the sums.
  DspFinish finish;

  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
