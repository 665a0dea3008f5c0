#pragma once

#include "lower/conv.h"
#include "targets/gemmini/hardware.h"

namespace convmill::gemmini {

/// A convolution as the accelerator sees it: its groups are the joined ones, and its input is the buffer that is read.
struct Job : ConvShape {
  /// The channels of the whole input and of the whole result. The last group may have fewer than the others.
  int64_t in_pitch, out_pitch;

  /// A run has one stride and one dilation. If the rows' differ, it takes one row of results, or of taps.
  int64_t stride() const { return columns > 1 ? op.columns.stride : op.rows.stride; }
  int64_t dilation() const { return taps_across > 1 ? op.columns.dilation : op.rows.dilation; }
  int64_t taps_down_per_run() const { return op.rows.dilation == dilation() ? taps_down : 1; }
  /// Whether runs can load only every second row and column.
  bool downsamples() const;
};

/// How a job is cut into tiles of results, and each tile's sums into runs of `channels`.
struct Tiling {
  int64_t batch, rows, columns, filters, channels;
  /// In one group. A tile's runs are its pieces.
  int64_t pixel_tiles, filter_tiles, pieces;
  /// Whether the loop over filters is inside those over pixels.
  bool pixels_first;
  /// Whether an operand stays in the scratchpad for all the tiles that use it.
  bool keeps_input, keeps_weights;
  /// How many neighbouring pixels share a row of the array.
  int64_t pixels_per_row;
};

/// The tiling that fits the hardware and moves the fewest bytes. Throws ir::ScheduleError if none fits.
Tiling choose_tiling(const Hardware& hardware, const Job& job);

}  // namespace convmill::gemmini
