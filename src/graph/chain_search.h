#pragma once

#include <functional>
#include <vector>

#include "graph/arena.h"

namespace convmill::graph {

/// What chains cost a target, in cycles or any other one unit.
struct ChainCosts {
  /// What a layer takes longer in bands of so many rows than whole.
  std::function<double(const Graph&, const Layer&, int64_t rows)> of_bands;
  double moved_byte = 1;
  /// If set: what is saved by never holding a tensor of so many bytes whole, since its rows stay in the cache.
  std::function<double(int64_t bytes)> saving;
  /// If set: what a layer takes whole. RAM is then scarce, so that a large saving of it is worth a small cost.
  std::function<double(const Graph&, const Layer&)> of_layer;
};

/// Cuts a graph's layers into chains and whole layers, by dynamic programming. Its sizes are of the bytes that are live
/// at once, which the arena's plan may exceed by its gaps.
class ChainSearch {
 public:
  /// The scratch that a layer needs in bands of so many rows; 0 rows stand for the whole layer.
  using Scratch = std::function<int64_t(size_t layer, int64_t rows)>;

  /// Unless `for_size` is set, it looks only at chains that are quicker than their layers.
  ChainSearch(const Graph& graph, const Layering& layering, const ArenaRequest& request, const ChainCosts& costs,
              bool for_size);

  int64_t least_bytes(const Scratch& scratch) const;
  /// The quickest chains that need no more than so many bytes, if any do.
  std::optional<std::vector<Chain>> quickest(int64_t bytes, const Scratch& scratch) const;
  /// What those cost; infinity if there are none.
  double cost_of_quickest(int64_t bytes, const Scratch& scratch) const { return cheapest_cut(bytes, scratch).cost; }

 private:
  /// A chain or, with bands of 0 rows, a whole layer.
  struct Piece {
    ChainChoice choice;
    int64_t bytes;
    double cost;
  };
  struct Cut {
    double cost;
    /// For each number of layers, the last piece of the cheapest way to run that many.
    std::vector<const ChainChoice*> last_piece;
  };
  Cut cheapest_cut(int64_t bytes, const Scratch& scratch) const;
  int64_t bytes_with_scratch(const Piece& piece, const Scratch& scratch) const;

  const Graph& graph_;
  const Layering& layering_;
  ChainMaker maker_;
  /// In the order of their first layers.
  std::vector<Piece> pieces_;
};

}  // namespace convmill::graph
