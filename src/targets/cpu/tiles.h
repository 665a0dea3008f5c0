#pragma once

#include "schedule/schedule.h"
#include "targets/cpu/isa.h"

/// The inner loops of every matrix product: a tile of sums that stays in registers.
namespace convmill::cpu {

/// So many pixels by so many registers of output channels.
struct Tile {
  int64_t pixels, vectors;
  /// Whether that leaves no register free, or for floats just one. C compilers then spill at the least excuse, such as
  /// an unrolled loop.
  bool fills_registers;
  /// Modelled, for one step of the reduction in all the tiles.
  double cycles;
};

/// The quickest tile for `pixels`, which come `at_a_time`, by `channels`; or the one `rank` places after it.
Tile best_tile(const Isa& isa, int64_t pixels, int64_t at_a_time, int64_t channels, const Dot& dot, int rank = 0);

/// Loops over tiles of pixels and the pixels in one; over panels of channels, their vectors and lanes; over the steps
/// of the reduction; and over the pixels, the steps and the products of one dot.
struct TileLoops {
  ir::Var po{"po"}, pi{"pi"}, ko{"ko"}, kv{"kv"}, lane{"lane"}, c{"c"}, p{"p"}, step{"step"}, j{"j"};
};

/// Cuts the products of one dot off the loop `c`, and panels of the tile's width off the loop over `channels`. Returns
/// the loops inside one pixel of a tile, in their order.
std::vector<ir::Var> split_for_dot(ir::Schedule& schedule, const Isa& isa, const Dot& dot, const Tile& tile,
                                   const ir::Var& channels);
/// Keeps the part of `sums` that each iteration at the site uses in vector registers, and returns that copy's name.
std::string stage_in_registers(ir::Schedule& schedule, const Isa& isa, const std::string& sums, const ir::Site& site);
/// For a dot that takes pairs of pixels: moves a tile's sums to the memory of pairs, for as long as the loop `taps`
/// runs.
void pair_sums(ir::Schedule& schedule, const Isa& isa, const std::string& sums, const ir::Var& taps);
/// Replaces the innermost of those loops, inside the loop `within`, by the dot.
void tensorize_dot(ir::Schedule& schedule, const Isa& isa, const Dot& dot, const ir::Var& within);

/// Has `tiles` tiles, while they use one panel of `weights`, share the work of fetching the next. `panel` holds the
/// loops that choose the panel, and `steps` those that run through it.
void prefetch_next_panel(ir::Schedule& schedule, const Isa& isa, int64_t tiles, const std::vector<ir::Var>& panel,
                         const std::vector<ir::Var>& steps);

/// Copies the data that each iteration of `loop` reads to a `window` of this type, with its padding.
void stage_window(ir::Schedule& schedule, const Isa& isa, const ir::Var& loop, DType dtype);

/// For sums that are finished a lane at a time: keeps them in registers only inside the loop `taps`, and
/// vectorizes that.
void vectorize_taps(ir::Schedule& schedule, const Isa& isa, const ir::Var& taps, const Dot& dot);

/// Gives the short tiles code of their own, and writes each tile out. The innermost reduction has `steps` steps.
void unroll_tiles(ir::Schedule& schedule, const Tile& tile, int64_t steps);

}  // namespace convmill::cpu
