#pragma once

#include <algorithm>

#include "lower/conv.h"

/// Winograd's minimal filtering: an m x m tile of a 3x3 convolution from (m + 2)^2 products for each pair of channels,
/// rather than 9 m^2.
namespace convmill {

struct WinogradForm {
  /// m, which is 2 or 4.
  int64_t side;
  /// How many tiles, and how many output channels, go through the three steps together. The latter divides them all.
  int64_t block, slice;
  ShortScaling short_scaling = ShortScaling::none;
  /// For floats: the lanes of a vector, and the output channels whose weights lie side by side. The loops read the
  /// filter in two places, so it comes packed: as `weights[slice, point, k / panel, c, k % panel]`.
  int64_t lanes = 1, panel = 1;

  int64_t points() const { return (side + 2) * (side + 2); }
  /// A tile's pixels lie as far apart as the taps do, so as many tiles as the dilation interleave.
  int64_t tiles_along(int64_t outputs, const graph::Slide& slide) const {
    return outputs / (side * slide.dilation) * slide.dilation +
           std::min(outputs % (side * slide.dilation), slide.dilation);
  }
  int64_t tiles(const ConvShape& shape) const {
    return shape.batch * tiles_along(shape.rows, shape.op.rows) * tiles_along(shape.columns, shape.op.columns);
  }
};

/// Whether it is a dense 3x3 layer of stride 1.
bool has_winograd_shape(const ConvShape& shape);
/// Whether the form applies: to such a layer with constant weights under 2^30. For 8-bit data it also proves that the
/// result is exact, which rests on int32 sums that wrap.
bool suits_winograd(const graph::Graph& graph, const graph::Node& conv, int64_t side);

/// In each `block` of each `slice`, three nests follow one another.
struct WinogradLoops {
  ir::Var slice{"slice"}, block{"block"};
  /// Patches of `data` become `points`: each column is gathered in `line`, and `grid` holds them transformed.
  ir::Var in_tile{"in_tile"}, in_channel{"in_channel"}, in_column{"in_column"}, gather{"gather"}, in_row{"in_row"};
  /// At each point, a matrix product with `kernel` goes through `sum` to `products`.
  ir::Var point{"point"}, tile{"tile"}, k{"k"}, c{"c"};
  /// Those become tiles of `out`: `half` holds the transformed columns, and each `row` is scattered.
  ir::Var out_tile{"out_tile"}, out_channel{"out_channel"}, out_column{"out_column"}, out_row{"out_row"},
      scatter{"scatter"};
  /// Floats have a fourth nest, which computes outputs again beside an outlier: see OutlierGuard. It measures a patch
  /// pixel by pixel, and multiplies it by the filter's `taps`. Its other loops share the names above.
  ir::Var patch_row{"patch_row"}, patch_column{"patch_column"}, direct_k{"direct_k"}, direct_c{"direct_c"};
  /// These clear the lanes of a vector, and add them up.
  ir::Var lane{"lane"}, summed_lane{"summed_lane"};
};

Lowered lower_winograd(const graph::Graph& graph, const graph::Layer& layer, const WinogradForm& form);

}  // namespace convmill
