#pragma once

#include "targets/cortex_m/asm/assembly.h"
#include "targets/target.h"

namespace convmill::cortex_m {

/// The core, and what may be spent on speed.
struct Machine {
  Isa isa;
  Optimize aim;

  /// About how much scratch a layer takes, and how long a loop's code may be.
  int64_t scratch_bytes() const { return aim == Optimize::ram ? 768 : 4096; }
  int64_t loop_bytes() const { return aim == Optimize::flash ? 300 : 1024; }
  /// The most scratch that it takes to fetch fewer lines of flash.
  int64_t most_scratch_bytes() const { return aim == Optimize::speed ? 16 << 10 : scratch_bytes(); }

  /// In cycles: a call of a micro-kernel, and a copy of 16 bytes.
  static constexpr double call = 40;
  double line_copy() const { return isa == Isa::helium ? 4 : isa == Isa::dsp ? 9 : 32; }
  /// What a line of 16 bytes from flash counts for: 5 wait states, at a discount, since not every chip has them.
  static constexpr double line_fetch = 5.0 / 3;
  /// Whether constants that are read so many times over are better copied to RAM first.
  bool should_preload(int64_t bytes, int64_t reads) const {
    constexpr int64_t cached_bytes = 128;
    return aim == Optimize::speed && bytes > cached_bytes && bytes <= scratch_bytes() &&
           static_cast<double>((reads - 1) * bytes) * line_fetch > static_cast<double>(bytes) * line_copy() + 16 * call;
  }
};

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

}  // namespace convmill::cortex_m
