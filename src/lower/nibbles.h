#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "ir/bounds.h"
#include "support/array.h"

namespace convmill {

/// Whether 4 bits hold any of these weights.
inline bool fit_nibbles(ir::Interval weights) { return weights.high - weights.low < 16; }

/// How to store a row of a kernel's table with 4 bits for each weight. As words, the row is `tiles` times: `before`
/// words that stay as they are, `count` words of weights, and `after` more. The last word of all may be short.
///
/// A stored word gives several of the row's. The k-th has the nibbles `word >> 4 * k & mask()`, plus `bias` in each
/// lane.
struct NibbleTable {
  DType dtype;
  /// In elements.
  int64_t length;
  int64_t tiles = 1, before = 0, count = 0, after = 0;
  /// From one nibble to the next in a word of the row, and the width at which the addition wraps. Each is 8 or 16.
  int field_bits = 8, lane_bits = 8;
  int64_t bias = 0;
  /// So many stored words are taken together, as a vector. It divides `count`.
  int64_t width = 1;

  /// The shortest form that holds every row of a table, given the least weight in it.
  static NibbleTable of(const Array& table, int64_t least_weight, int64_t width);

  int64_t mask() const { return field_bits == 8 ? 0x0f0f0f0f : 0x000f000f; }
  /// The words of the row that one stored word gives.
  int64_t expansion() const { return field_bits / 4; }
  /// The stored words of one tile.
  int64_t stored_words() const { return before + round_up(ceil_div(count, expansion()), width) + after; }

  /// The stored words of a row with these elements.
  std::vector<int64_t> packed(const std::function<int64_t(int64_t)>& element) const;
  /// An element of the row, from its stored words.
  ir::Expr unpacked(const ir::Expr& index, const std::function<ir::Expr(const ir::Expr&)>& stored) const;
};

}  // namespace convmill
