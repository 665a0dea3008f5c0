#pragma once

#include "targets/cortex_m/kernels/plane_filter.h"

namespace convmill::cortex_m {

/// Depthwise convolution on SMLAD. A word of x holds two neighbouring columns, and the table has a word for every two
/// neighbouring taps: (w0, w1), (w1, w2) and so on. So whichever half of a word a window starts in, its weights are
/// ready in the order that the instruction needs.
struct DspDepthwise {
  PlaneFilter filter;
  DspFinish finish;

  /// `numbers` are those of a TabledScaling, if the finish scales.
  std::vector<int64_t> table(const Matrix& weights, const Matrix& numbers) const;
  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
