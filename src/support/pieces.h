#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "support/shape.h"

namespace convmill {

/// The largest multiple of `unit`, or else `extent`, for which `bytes` is within the limit; but at least one unit.
/// Pieces of that size are about equal.
inline int64_t largest_piece(int64_t extent, int64_t unit, int64_t limit,
                             const std::function<int64_t(int64_t)>& bytes) {
  if (bytes(extent) <= limit) return extent;
  int64_t units = 1;
  for (int64_t step = 1 << 12; step > 0; step /= 2)
    if ((units + step) * unit < extent && bytes((units + step) * unit) <= limit) units += step;
  return std::min(round_up(ceil_div(extent, ceil_div(extent, units * unit)), unit), extent);
}

}  // namespace convmill
