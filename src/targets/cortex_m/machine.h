#pragma once

#include "support/pieces.h"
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
  int64_t preload_bytes() const { return aim == Optimize::speed ? 16 << 10 : 0; }
  int64_t most_scratch_bytes() const { return std::max(preload_bytes(), scratch_bytes()); }

  /// In cycles: a call of a micro-kernel, and a copy of 16 bytes, which may come from 4-bit weights.
  static constexpr double call = 40;
  double line_copy(bool unpacks = false) const {
    return isa == Isa::helium ? 4 : isa == Isa::thumb ? 32 : unpacks ? 17 : 9;
  }
  /// What a line of 16 bytes from flash counts for: 5 wait states, at a discount, since not every chip has them.
  static constexpr double line_fetch = 5.0 / 3;
  /// Whether constants that are read so many times over are better copied to RAM first.
  bool should_preload(int64_t bytes, int64_t reads) const {
    constexpr int64_t cached_bytes = 128;
    return aim == Optimize::speed && bytes > cached_bytes && bytes <= scratch_bytes() &&
           static_cast<double>((reads - 1) * bytes) * line_fetch > static_cast<double>(bytes) * line_copy() + 16 * call;
  }
};

}  // namespace convmill::cortex_m
