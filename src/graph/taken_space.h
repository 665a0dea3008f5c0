#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

namespace convmill::graph {

/// The addresses that are taken during spans of time. It is a segment tree over time, whose nodes merge neighbouring
/// addresses, so that a thousand tensors which lie side by side and are live together cost about as much as one.
class TakenSpace {
 public:
  /// From the first address to just before the second.
  using Range = std::pair<int64_t, int64_t>;

  /// For the times from 0 to just before `times`.
  explicit TakenSpace(int64_t times);

  /// Here and below, both times are included.
  void take(int64_t first, int64_t last, Range range);
  /// Ranges that together are what is taken at any of these times. They come in no order, and may overlap.
  std::vector<Range> during(int64_t first, int64_t last) const;

 private:
  /// The end of each range by its start. No two touch.
  using Ranges = std::map<int64_t, int64_t>;

  /// The fewest nodes that together span these times.
  std::vector<int64_t> spanning_nodes(int64_t first, int64_t last) const;

  int64_t leaves_;
  /// For each node: what is taken throughout its span, and what starts to be taken within it.
  std::vector<Ranges> throughout_, starting_;
};

}  // namespace convmill::graph
