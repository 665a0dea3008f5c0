#pragma once

#include "targets/cortex_m/add.h"
#include "targets/cortex_m/quantized_conv.h"

namespace convmill::cortex_m {

/// Where a convolution's micro-kernels store their pixels: in the layer's output, or in scratch from which the rest of
/// the layer takes them.
class Results {
 public:
  Results(KernelBuilder& builder, const Machine& machine, const QuantizedConv& conv);

  /// The scratch for so many pixels.
  int64_t bytes(int64_t pixels) const;
  /// `count` pixels from `first`, counted through the whole batch, which `write` stores.
  ir::Block operator()(const ir::Expr& first, int64_t count, const std::function<ir::Block(const Rows&)>& write) const;

 private:
  const QuantizedConv& conv_;
  ir::Buffer out_;
  /// The rest is an addition, with its other operand and which input that is; or else a plain store; or nothing.
  std::optional<Addition> addition_;
  ir::Buffer other_;
  size_t other_input_ = 0;
  std::optional<ir::Store> store_;
};

}  // namespace convmill::cortex_m
