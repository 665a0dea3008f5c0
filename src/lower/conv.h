#pragma once

#include "lower/builder.h"
#include "lower/quantized.h"

namespace convmill {

/// A convolution's sizes, for schedules to choose by.
struct ConvShape {
  graph::Conv2d op;
  int64_t batch, in_rows, in_columns, rows, columns, taps_down, taps_across;
  /// Of one group.
  int64_t in_channels, out_channels;

  static ConvShape of(const graph::Graph& graph, const graph::Node& node);

  /// The same layer with its rows for its columns.
  ConvShape transposed() const;

  /// Whether each of several groups has one input channel, with any number of filters; and with just one.
  bool is_channelwise() const { return op.groups > 1 && in_channels == 1; }
  bool is_depthwise() const { return is_channelwise() && out_channels == 1; }
  bool is_padded() const { return op.rows.pads() || op.columns.pads(); }
  /// The number of products in one sum.
  int64_t depth() const { return taps_down * taps_across * in_channels; }
  int64_t macs() const { return batch * rows * columns * op.groups * out_channels * depth(); }
};

/// The seven loops of a convolution, outermost first. They add `data` times `kernel` to `sum`.
struct ConvLoops {
  ir::Var n{"n"}, y{"y"}, x{"x"}, k{"k"}, ry{"ry"}, rx{"rx"}, c{"c"};
};

/// Whether a convolution's filter and bias are known at compile time.
bool has_constant_weights(const graph::Graph& graph, const graph::Node& node);

/// Whether a quantised filter's weights, less their zero points, always fit int8.
bool fits_int8(const graph::Element& filter);
/// The type in which a convolution adds up its products.
DType sum_type_of(const graph::Graph& graph, const graph::Node& node);
/// What scales the sums of one of a quantised convolution's output channels.
Multiplier conv_multiplier(const graph::Graph& graph, const graph::Node& node, int64_t channel);

/// The bias of output channel k, for a sum of products with `x - origin` rather than `x - zero point`.
ir::Expr conv_bias(KernelBuilder& builder, int32_t origin, const ir::Expr& k);
/// The stored result of output channel k, from its sum with the bias.
ir::Expr conv_result(KernelBuilder& builder, const ir::Expr& sum, const ir::Expr& k, const LowerOptions& options);

ir::Block lower_conv(KernelBuilder& builder, const LowerOptions& options);

}  // namespace convmill
