#pragma once

#include <optional>
#include <vector>

#include "graph/bands.h"

/// Consecutive layers that take turns, a band at a time, so that only a few rows of the tensors between them exist at
/// once. Every row is computed once.
namespace convmill::graph {

/// Band j of `count`, which has `rows` rows, is made in the turn first_turn + j * period.
struct Pace {
  int64_t rows = 1, count = 0, first_turn = 0, period = 1;

  int64_t turn_of(int64_t band) const { return first_turn + band * period; }
  /// The last band that is made by the end of a turn, if they were to go on for ever.
  int64_t band_at(int64_t turn) const { return floor_div(turn - first_turn, period); }
};

/// The latest rows of a tensor, in order, so that a kernel sees its window as a plain tensor. After `kept` old rows
/// come `slots` places for bands. Band i goes into the place (i + phase) % slots, and before the first place is used
/// again, the last `kept` rows move to the front.
struct Ring {
  ValueId value;
  /// It counts the bands past the tensor's end, which are padding.
  Pace pace;
  /// Whether its rows are copied from a whole tensor, for the sake of the padding, rather than made by a layer.
  bool is_copy = false;
  /// The layers, counted from the chain's first, between which it is in use: all, unless it holds nothing between
  /// turns.
  size_t first_user = 0, last_user = 0;
  int64_t kept = 0, slots = 1, phase = 0;
  std::optional<double> fill;

  int64_t rows() const { return kept + slots * pace.rows; }
};

/// An input that is used up as the result grows. They may overlap, if the result starts at least `lead` bytes sooner.
struct Trail {
  ValueId home;
  int64_t lead;
};

/// Only the last layer's result is whole.
struct Chain {
  /// The index of the first layer.
  size_t first = 0;
  std::vector<Pace> paces;
  std::vector<Ring> rings;
  std::vector<Trail> trails;

  size_t last() const { return first + paces.size() - 1; }
  int64_t turns() const;
  /// Null for a tensor that is used where it lies whole.
  const Ring* ring_of(ValueId value) const;
};

/// Which chain to make.
struct ChainChoice {
  size_t first, length;
  /// Each layer's bands have the most rows that divide its result, up to this.
  int64_t band_rows = 1;
  /// Makes the rings longer by about this factor, so that rows move less often.
  int64_t slack = 1;
};

int64_t rows_per_band(const Graph& graph, const Layer& layer, int64_t most);

class ChainMaker {
 public:
  ChainMaker(const Graph& graph, const Layering& layering);

  bool runs_in_bands(size_t layer) const { return reads_[layer].has_value(); }
  /// Gives nothing if a result but the last is needed elsewhere, or if the layers cannot keep in step.
  std::optional<Chain> make(const ChainChoice& choice) const;

 private:
  bool is_closed(size_t first, size_t last) const;
  bool set_paces(Chain& chain, const ChainChoice& choice) const;
  bool size_ring(Ring& ring, const Chain& chain, int64_t slack) const;
  std::optional<Trail> trail_behind(ValueId input, const Chain& chain) const;

  const Graph& graph_;
  const Layering& layering_;
  std::vector<std::optional<std::vector<Read>>> reads_;
  /// For each home, the last layer that reads it; past the end for an output, a view or a value with views, which must
  /// all be whole.
  std::vector<size_t> last_reader_;
};

}  // namespace convmill::graph
