#pragma once

#include "targets/cortex_m/kernels/dsp_finish.h"
#include "targets/cortex_m/kernels/plane_filter.h"

namespace convmill::cortex_m {

/// Depthwise convolution on SMLAD. A word of x holds two neighbouring columns, and the table has a word for every two
/// neighbouring taps: (w0, w1), (w1, w2) and so on. So whichever half of a word a window starts in, its weights are
/// ready in the order that the instruction needs.
struct DspDepthwise {
  PlaneFilter filter;
  DspFinish finish;

  /// One filter's row of the table, from its weight at each (ry, rx) and its numbers from a FinishPlan.
  std::vector<int64_t> table(const std::function<int64_t(int64_t, int64_t)>& weight,
                             const std::vector<int64_t>& numbers) const;
  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
