#pragma once

#include "lower/tabled_scaling.h"
#include "targets/cortex_m/asm/load_runs.h"
#include "targets/cortex_m/kernels/meanings.h"

namespace convmill::cortex_m {

/// The steps with which a DSP micro-kernel turns a sum into what it stores. A *raised* sum is 256 times too large.
struct DspFinish {
  enum class Form : uint8_t {
    sums,     ///< None.
    line,     ///< SMMLA, then a saturation that also shifts, by the same amount in every channel.
    shifted,  ///< The same with a shift of the channel's own in between.
    general   ///< The reference's own two roundings, each a multiplication.
  };

  Form form = Form::sums;
  ScalingForm scaling;
  /// Of a line.
  int shift = 0;

  /// The shortest form that is exact in every channel, with its numbers. `is_raised` says which sums will be.
  static std::optional<std::pair<DspFinish, TabledScaling>> of(const SumScaling& scaling,
                                                               const std::function<bool(int64_t)>& is_raised);

  DType dtype() const { return form == Form::sums ? DType::int32 : scaling.dtype; }
  /// How many constants it needs for each channel.
  int64_t words() const { return form == Form::sums ? 0 : form == Form::line ? 2 : 3; }
  /// For a channel of a TabledScaling: what its sum starts from, and its constants.
  int64_t start(const Matrix& numbers, int64_t k) const {
    return form == Form::sums ? 0 : numbers(k, ScalingForm::start);
  }
  void add_constants(const Matrix& numbers, int64_t k, std::vector<int64_t>& table) const;

  /// About how long its code is.
  int64_t code_bytes() const;
  /// `constants` are registers, or values of `code`.
  void emit(LoadRuns& code, const std::string& sum, bool is_raised, const std::vector<std::string>& constants) const;
  /// Adds up the products and stores the result. `is_raised` is 0 or 1. `word` gives the start, and then the constants.
  ir::Block meaning(const ir::Ref& out, std::span<const ir::Var> loops, const Shape& extents, const ir::Expr& product,
                    const ir::Expr& is_raised, const std::function<ir::Expr(int)>& word) const;
};

}  // namespace convmill::cortex_m
