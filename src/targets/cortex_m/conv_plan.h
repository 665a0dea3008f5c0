#pragma once

#include "lower/conv.h"
#include "targets/cortex_m/machine.h"

namespace convmill::cortex_m {

/// The micro-kernel that suits a convolution's types and weights.
struct Engine {
  Isa isa;
  /// What it reads, and what is taken from the data to get that.
  DType dtype;
  int32_t origin = 0;
  /// A weight less this fits int8, if there is any such number.
  std::optional<int64_t> offset;
  /// Whether DSP weights lie two channels to a half.
  bool is_paired = false;
  /// The scratch for each sum, unless it is scaled where it is made.
  int64_t sum_bytes = 4;
  /// Whether the weights have 4 bits in flash, and so must be preloaded.
  bool has_nibbles = false;

  /// Throws ir::ScheduleError if there is none.
  static Engine of(Isa isa, DType data, ir::Interval weights);
  int64_t lanes(int64_t depth) const { return dtype == DType::int8 && offset == 0 && depth > 8 ? 16 : 8; }
  /// The length that a row of so many values must have, and what its start must be a multiple of.
  int64_t padded(int64_t depth) const {
    return isa == Isa::helium ? std::max(depth, lanes(depth)) : round_up(depth, alignment());
  }
  int64_t alignment() const { return isa == Isa::dsp ? 2 : 1; }
};

/// One direction through the image.
struct Axis {
  graph::Slide slide;
  int64_t outputs, taps;

  /// Outputs that lie a dilation apart read only inputs that do too, so each such phase is a plain convolution.
  int64_t phases() const { return taps > 1 ? slide.dilation : 1; }
  int64_t length() const { return ceil_div(outputs, phases()); }
  /// Once the gaps are left out: the inputs from one window to the next, and those under so many windows.
  int64_t step() const { return taps > 1 ? slide.stride : 1; }
  int64_t inputs(int64_t windows) const { return (windows - 1) * step() + taps; }
};

/// How to run a convolution as matrix products: a *piece* of a line of pixels by a *block* of filters at a time.
///
/// Each window is one run of memory. Unless the data has it so already, what lies under a piece is staged as *columns*
/// of taps across the line. Neighbouring windows then share columns, so a 3x3 layer copies a third of what im2col
/// would.
struct ConvPlan {
  /// Whether the lines go down the image. A pointwise layer has one line through all its pixels instead.
  bool goes_down = false, is_one_line = false;
  Axis along, other;
  bool is_in_place = false;
  /// Whether a column is one run of the data too.
  bool has_whole_columns = false;
  /// The elements from one column to the next, and those in a window.
  int64_t column = 0, depth = 0;

  /// For DspDot: into how many runs a window is cut, so that neighbours share their loads.
  int64_t runs = 1;
  int64_t tile_pixels = 1, tile_channels = 1;

  int64_t piece = 1, block = 1;
  /// Where a block's tables are copied from flash to RAM: nowhere, for each piece, or once for all the pieces.
  enum class Preload : uint8_t { never, each_piece, once } preload = Preload::never;
  /// The cost model's figure, with the wait for flash.
  double cycles = 0;

  static ConvPlan best(const Machine& machine, const Engine& engine, const graph::Graph& graph,
                       const graph::Layer& layer);
};

}  // namespace convmill::cortex_m
