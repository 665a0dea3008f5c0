#pragma once

#include "graph/chain_search.h"
#include "lower/winograd.h"
#include "targets/cpu/tiles.h"

/// The cost model: the numbers in a convolution's schedule.
namespace convmill::cpu {

/// A departure from the model's plan, for `tune` to time.
struct Choice {
  enum class Change : uint8_t {
    none,
    other_way,  ///< The other size of Winograd's tile, or the other order of pixels and panels.
    longer,     ///< Direct convolution, in bands that are twice as long.
    shorter,    ///< Blocks or bands that are half as long.
  };
  Change change;
  /// How many better tiles to pass over.
  int rank;

  static constexpr int count = 12;
  static Choice numbered(int number) { return {static_cast<Change>(number % 4), number / 4}; }
};

struct ConvPlan {
  Tile tile;
  /// Whether every pixel of a band meets one panel of weights before the next panel, rather than the reverse.
  bool panel_by_panel;
  /// The output rows in a band.
  int64_t rows;
  /// The input channels in one pass over the band.
  int64_t chunk;
  /// The output channels that share a copy of the band: a group, or one thread's part of them all.
  int64_t slice;
};

/// Modelled cycles for work that streams weights from memory as it computes.
double with_weights(const Core& core, double cycles, int64_t weight_bytes);

ConvPlan plan_conv(const Isa& isa, const ConvShape& shape, const Dot& dot, int threads, Choice choice = {});

/// The output rows of a depthwise layer of bytes that share a copy of their input.
int64_t depthwise_band(const Core& core, const ConvShape& shape, int threads);

struct WinogradPlan {
  WinogradForm form;
  Tile tile;
  /// Modelled, for the whole layer on one thread.
  double cycles = 0;
};

/// The quickest of the tile sizes, unless direct convolution, with a dot of its own, is quicker still.
std::optional<WinogradPlan> plan_winograd(const Isa& isa, const ConvShape& shape, const Dot& dot, const Dot& direct_dot,
                                          int threads, const std::vector<int64_t>& sides, Choice choice = {});

/// What running layers in chains costs and saves.
graph::ChainCosts chain_costs(const Core& core, int threads);

/// Whether so much work, counted in multiplications or elements, outweighs waking the other threads.
constexpr bool is_worth_sharing(int64_t work) { return work > 100'000; }

}  // namespace convmill::cpu
