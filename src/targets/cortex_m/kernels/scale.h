#pragma once

#include "lower/tabled_scaling.h"
#include "targets/cortex_m/kernels/meanings.h"

namespace convmill::cortex_m {

/// Turns rows of sums into stored results with the reference's two roundings, on Helium or on Armv6-M.
///   kernel(sums, table, out)
struct Scale {
  /// Helium takes so many channels at a time, so rows of sums must have room for a multiple of that.
  static constexpr int64_t group = 8;

  Isa isa;
  ScalingForm form;
  int32_t zero_point;
  int64_t pixels, channels;
  /// The elements between the starts of rows, in the sums and in out.
  int64_t pitch, out_pitch;
  /// About how long a loop's code may be.
  int64_t loop_bytes = 1024;

  /// Numbers that the core's kernel can take, if there are any.
  static std::optional<TabledScaling> numbers_for(Isa isa, const SumScaling& scaling);
  static int64_t room_for(Isa isa, int64_t channels) {
    return isa == Isa::helium ? round_up(channels, group) : channels;
  }
  std::vector<int64_t> table(const Matrix& numbers) const;
  MicroKernel kernel() const;

  /// The words in the table for one group: starts, multipliers and dividers. In 16 bits two dividers share a word.
  int64_t group_words() const { return form.narrows_by > 0 ? 5 * group / 2 : 3 * group; }
  int64_t table_words() const { return isa == Isa::helium ? ceil_div(channels, group) * group_words() : 3 * channels; }

  /// `entry` gives where a channel's three numbers lie, and `divider` makes the last of its word and the channel.
  ir::Instruction meaning(std::string name, const std::function<ir::Expr(const ir::Expr&, int)>& entry,
                          const std::function<ir::Expr(const ir::Expr&, const ir::Expr&)>& divider) const;
};

MicroKernel helium_scale(const Scale& scale);
MicroKernel thumb_scale(const Scale& scale);

}  // namespace convmill::cortex_m
