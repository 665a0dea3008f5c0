#pragma once

#include "targets/cortex_m/asm/load_runs.h"
#include "targets/cortex_m/scaling.h"

namespace convmill::cortex_m {

/// The steps with which a DSP micro-kernel turns a sum into what it stores. A *raised* sum is 256 times too large.
struct DspFinish {
  enum class Form : uint8_t {
    sums,     ///< None.
    line,     ///< SMMLA, then a saturation that also shifts, by the same amount in every channel.
    shifted,  ///< The same with a shift of the channel's own in between.
    general   ///< The reference's own two roundings.
  };

  Form form = Form::sums;
  DType dtype = DType::int32;
  ir::Interval limits = ir::Interval::of(DType::int32);
  /// Of a line.
  int shift = 0;

  /// How many constants it needs for each channel.
  int64_t words() const { return form == Form::sums ? 0 : form == Form::line ? 2 : 3; }
  /// About how long its code is.
  int64_t code_bytes() const;
  /// `constants` are registers, or values of `code`.
  void emit(LoadRuns& code, const std::string& sum, bool is_raised, const std::vector<std::string>& constants) const;
  /// `is_raised` is 0 or 1.
  ir::Expr meaning(const ir::Expr& sum, const ir::Expr& is_raised, const std::function<ir::Expr(int)>& constant) const;
};

/// A finish with its numbers: for each channel, what the sum starts from and then the constants.
struct FinishPlan {
  DspFinish finish;
  std::vector<std::vector<int64_t>> channels;

  /// The shortest form that is exact in every channel. `is_raised` says which sums will be.
  static std::optional<FinishPlan> of(const Scaling& scaling, const std::function<bool(int64_t)>& is_raised);
  /// Leaves bare sums, without the bias.
  static FinishPlan bare(int64_t channels) { return {{}, std::vector(channels, std::vector<int64_t>{0})}; }
};

}  // namespace convmill::cortex_m
