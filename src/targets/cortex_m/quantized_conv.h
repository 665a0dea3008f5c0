#pragma once

#include "lower/conv.h"
#include "targets/cortex_m/scaling.h"

namespace convmill::cortex_m {

/// An integer convolution's numbers. A channel whose result never varies has zeros for weights, and a tame scale.
class QuantizedConv {
 public:
  /// Throws ir::ScheduleError for a layer of any other kind.
  QuantizedConv(const graph::Graph& graph, const graph::Layer& layer);

  /// Less its zero point.
  int64_t weight(int64_t k, int64_t ry, int64_t rx, int64_t c) const {
    return weights_[((k * shape.taps_down + ry) * shape.taps_across + rx) * shape.in_channels + c];
  }
  int64_t filters() const { return std::ssize(scaling.channels); }
  /// The scaling for sums of products with each stored value plus `lift`. That of the member is for a lift of 0.
  Scaling scaling_with(int64_t lift) const;

  /// Throws ir::ScheduleError if sums have 64 bits, and their products alone might need them.
  void require_narrow_sums() const;

  ConvShape shape;
  graph::Element data;
  /// It covers 0.
  ir::Interval weight_range{0, 0};
  Scaling scaling;
  /// The layer's nodes after the convolution and its activation.
  std::span<const graph::Node> rest;

 private:
  std::span<const int32_t> filter(int64_t k) const {
    return std::span{weights_}.subspan(k * shape.depth(), shape.depth());
  }

  std::vector<int32_t> weights_;
};

/// The range of a node's results, after the clamp that follows it if there is one. `after` then loses that.
ir::Interval take_limits(const graph::Graph& graph, const graph::Node& node, std::span<const graph::Node>& after);

}  // namespace convmill::cortex_m
