#pragma once

#include <algorithm>

#include "lower/conv.h"

/// A convolution as matrix products, for a CPU's matrix unit, which loads its operands as rows that lie equally far
/// apart. A band of the input is copied to planes in which that holds for every tap: a tap is then only an offset.
namespace convmill {

/// One axis of the image. A stride deals its pixels out to so many planes, the phases.
struct GemmAxis {
  int64_t outputs = 1, taps = 1;
  graph::Slide slide;

  int64_t phases() const { return std::min(slide.stride, slide.span(taps)); }
  /// How many more pixels a plane has along it than the output.
  int64_t halo() const { return (slide.span(taps) - 1) / slide.stride; }
};

struct GemmShape {
  /// A tile has so many rows of so many bytes, and the sums fill two tiles by two.
  static constexpr int64_t tile_rows = 16, row_bytes = 64, side = 2 * tile_rows;

  /// For a convolution of one group. Its data is bytes, bfloat16 or float32.
  static GemmShape of(const graph::Graph& graph, const graph::Node& conv);

  /// The type that is multiplied, and how many numbers of it stand for each of the layer's: float32 takes two.
  DType operands;
  int64_t parts;
  /// The input, as (images, rows, columns, channels). All the pixels of a pointwise layer make one row.
  Shape input;
  /// Whether there is just one row. It then stands on end: `down` goes along it.
  bool is_one_row;
  GemmAxis down, across;
  /// The neighbouring elements that a pixel of a plane holds: its channels or, if they are few, a whole row of taps.
  int64_t run;
  int64_t out_channels;

  /// The elements in a row of a tile, and how many such blocks a run takes.
  int64_t block_size() const { return row_bytes / size_of(operands); }
  int64_t blocks() const { return ceil_div(run, block_size()); }
  int64_t steps() const { return down.taps * across.taps * blocks(); }
  int64_t planes() const { return down.phases() * across.phases() * blocks(); }
  int64_t pitch() const { return across.outputs + across.halo(); }
  /// The pixels of a plane from the first output of so many rows to the last. Those in the halo give sums too, which
  /// are dropped.
  int64_t positions(int64_t rows) const { return (rows - 1) * pitch() + across.outputs; }
  int64_t weight_bytes() const { return steps() * parts * round_up(out_channels, side) * row_bytes; }
};

struct GemmForm {
  /// The output rows in a band, and the output channels that share a copy of it. The latter divides them all.
  int64_t rows, slice;
  ShortScaling short_scaling = ShortScaling::none;
};

/// The loops are
///
///     for slice, n, band:
///       alloc planes = the band's input, in runs of `element`
///       for ko, po:
///         alloc sum[32, 32]
///           for cleared: sum = 0
///           for ry, rx, block: for pi: sum[pi] += planes[ry, rx, block, po * 32 + pi] . weights[ko, ry, rx, block]
///           for stored: tile = sum
///         for pi, k: out[...] = tile[pi, k], with the bias and the rest of the layer
struct GemmLoops {
  ir::Var slice{"slice"}, n{"n"}, band{"band"}, element{"element"}, ko{"ko"}, po{"po"}, cleared{"cleared"}, ry{"ry"},
      rx{"rx"}, block{"block"}, pi{"pi"}, stored{"stored"}, k{"k"};
};

/// Whether the weights are constant and can be multiplied as `GemmShape::operands` with no fault.
bool suits_implicit_gemm(const graph::Graph& graph, const graph::Node& conv);
Lowered lower_implicit_gemm(const graph::Graph& graph, const graph::Layer& layer, const GemmForm& form);

/// A float32 as the sum of two bfloat16. An infinity or a NaN lies wholly in the low part, which meets only the high
/// part of a weight, and so gives what it would in float32.
ir::Expr high_part(const ir::Expr& value);
ir::Expr low_part(const ir::Expr& value);

}  // namespace convmill
