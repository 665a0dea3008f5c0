#pragma once

#include "targets/cortex_m/kernels/dsp_finish.h"

namespace convmill::cortex_m {

/// What the depthwise micro-kernels on Planes share: they slide each channel's filters over its own lines.
///   kernel(x, table, out)    where x is indexed by row, channel and column
struct PlaneFilter {
  /// Of x.
  DType dtype;
  /// Of the result.
  int64_t rows, columns;
  int64_t taps_down, taps_across, stride_down, stride_across;
  /// The channels to filter, and the filters on each.
  int64_t channels, multiplier;
  /// The elements between the rows of x and between its channels, both even; and between the result's rows and columns.
  int64_t row_pitch, line, out_row_pitch, out_pitch;
  /// About how long a loop's code may be.
  int64_t loop_bytes;

  /// A tile is so many neighbours in a row.
  static constexpr int64_t tile = 6;
  int64_t row_bytes() const { return size_of(dtype) * row_pitch; }

  /// How one result comes about, given the row of the table that its filter has, and its column.
  struct Arithmetic {
    using Entry = std::function<ir::Expr(const ir::Expr&)>;
    DType table_type;
    int64_t table_length;
    DspFinish finish;
    std::function<ir::Expr(const Entry&, const ir::Expr& column, const ir::Expr& ry, const ir::Expr& rx)> weight;
    /// The sum's start, and then the finish's constants.
    std::function<ir::Expr(const Entry&, int)> word;
  };
  ir::Instruction meaning(std::string name, std::string mnemonic, const Arithmetic& arithmetic) const;

  /// Writes the loops, with the pointers in r0 to r2 and the counters in slots 0 to 3. `write_tile` gets the offsets of
  /// its first input and result, and its width.
  void write_loops(Assembly& assembly, const Arithmetic& arithmetic, int64_t tile_bytes,
                   const std::function<void(int64_t, int64_t, int64_t)>& write_tile) const;
};

}  // namespace convmill::cortex_m
