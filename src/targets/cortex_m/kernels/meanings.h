#pragma once

#include "lower/builder.h"
#include "schedule/site_nest.h"
#include "targets/cortex_m/asm/assembly.h"

/// The forms in which schedules leave their loops, for the meanings of micro-kernels.
namespace convmill::cortex_m {

using ir::Matrix;
using ir::Strip;

/// What a copy does to each element.
struct Conversion {
  DType from, to;
  /// As it is stored.
  int64_t padding = 0;
  /// What is subtracted from each element.
  int64_t origin = 0;

  bool widens() const { return size_of(to) > size_of(from); }
  /// The stored value. Without an element, it is all padding.
  ir::Expr of(const ir::Expr& is_inside, const std::optional<ir::Ref>& element) const {
    if (!element) return ir::integer(to, padding);
    const ir::Expr read = select(is_inside, load(*element), ir::integer(from, padding + origin));
    return cast(to, origin == 0 ? read : cast(DType::int32, read) - origin);
  }
};

/// A sum that is made where it is to stay.
inline ir::Block summed_in(const ir::Ref& sum, const ir::Expr& start, std::span<const ir::Var> loops,
                           const Shape& extents, const ir::Expr& term) {
  ir::Block block = nest(loops, extents, {ir::Reduce{ir::Op::add, sum, term}});
  block.insert(block.begin(), ir::Store{sum, start});
  return block;
}

/// Rows of windows times filters, in tiles of sums.
///   kernel(x, table, out)
struct Tiling {
  /// Of one tile; and the number of tiles along each.
  int64_t pixels, channels, pixel_tiles, channel_tiles;
  /// The elements between the starts of rows, in x and in out.
  int64_t pitch, out_pitch;

  int64_t rows() const { return pixels * pixel_tiles; }
  int64_t filters() const { return channels * channel_tiles; }
};

}  // namespace convmill::cortex_m
