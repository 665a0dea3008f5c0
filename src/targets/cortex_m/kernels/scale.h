#pragma once

#include "targets/cortex_m/asm/assembly.h"
#include "targets/cortex_m/scaling.h"

namespace convmill::cortex_m {

/// Turns rows of sums into stored results with the reference's own steps, on Helium or on Armv6-M.
///   kernel(sums, table, out)
struct Scale {
  /// Helium takes so many channels at a time, and the rows of sums are padded to a multiple of that.
  static constexpr int64_t group = 8;

  Isa isa;
  /// It suits kernels. Only its channels' numbers are in the table rather than in the code.
  const Scaling& scaling;
  int64_t pixels, channels, out_pitch;
  /// About how long a loop's code may be.
  int64_t loop_bytes = 1024;

  int64_t pitch() const { return isa == Isa::helium ? round_up(channels, group) : channels; }
  /// For `channels` of the scaling's, from `first`.
  std::vector<int64_t> table(int64_t first) const;
  MicroKernel kernel() const;

  /// Each channel has a bias, a multiplier and a shift in the table. `entry` gives where, and `shifted` applies the
  /// last.
  ir::Instruction meaning(std::string name, const std::function<ir::Expr(const ir::Expr&, int)>& entry,
                          const std::function<ir::Expr(const ir::Expr&, const ir::Expr&)>& shifted) const;
};

MicroKernel helium_scale(const Scale& scale);
MicroKernel thumb_scale(const Scale& scale);

}  // namespace convmill::cortex_m
