#pragma once

#include "targets/cortex_m/kernels/plane_filter.h"

namespace convmill::cortex_m {

/// Depthwise sums on Armv6-M, at three instructions for each product. The table has each filter's weights, as int16.
struct ThumbDepthwise {
  /// On uint8, or on int16, which costs one more.
  PlaneFilter filter;

  MicroKernel kernel() const;
};

}  // namespace convmill::cortex_m
