#pragma once

#include "targets/cortex_m/context.h"
#include "targets/cortex_m/scaling.h"

namespace convmill::cortex_m {

/// Scales sums that micro-kernels leave in scratch: with another micro-kernel if there is one, or with plain loops.
class Scaler {
 public:
  /// The channels come in blocks of `block`, bar the last. Each sum comes in so many `parts`, none of which overflows.
  /// The constants' names start with `name`.
  Scaler(KernelBuilder& builder, const Machine& machine, Scaling scaling, int64_t block, int64_t parts,
         std::string name);

  /// The scratch for one pixel.
  int64_t bytes() const;
  /// `write_sums` fills the rows for each part. The results go to `out`, whose rows are `out_pitch` apart.
  ir::Block operator()(int64_t pixels, const ir::Expr& block, int64_t channels, const ir::Ref& out, int64_t out_pitch,
                       const std::function<ir::Block(const Rows&, int64_t)>& write_sums) const;

 private:
  ir::Expr scaled(const ir::Expr& sum, const ir::Expr& channel) const;

  KernelBuilder& builder_;
  Isa isa_;
  int64_t loop_bytes_;
  Scaling scaling_;
  int64_t block_, parts_;
  std::string name_;
};

}  // namespace convmill::cortex_m
