#pragma once

#include <functional>
#include <string>

#include "ir/bounds.h"
#include "schedule/names.h"

namespace convmill::ir {

/// The iterations of a loop that reads a row with padding: `before` on padding, `count` inside, `after` on padding.
struct Strip {
  int64_t before = 0, count = 0, after = 0;

  int64_t length() const { return before + count + after; }
  /// The condition that an iteration lies inside.
  Expr holds(const Expr& index) const { return both(less_equal(before, index), less(index, before + count)); }
};

/// An order in which to read data: loops, and where each of their iterations reads, from the sum's first element.
struct Walk {
  std::vector<Var> loops;
  Shape extents;
  Expr offset = 0;
  /// A loop around the sum whose iterations all start where the first does, each with weights of its own.
  std::optional<Var> shared_by;
};

/// Part of a constant, as a matrix.
using Matrix = std::function<int64_t(int64_t row, int64_t column)>;

/// The loops that an instruction is about to be generated for. Nothing read from here is trusted: the instruction is
/// then matched with the loops like any other.
class SiteNest {
 public:
  /// `scope` is the one around the loop. The outer loops that choose among constants stand at one iteration.
  SiteNest(const For& loop, const Scope& scope, const Names& names);

  const For& loop() const { return loop_; }
  /// Of a loop whose extent is constant.
  int64_t extent(const Var& var) const;
  /// The elements by which a loop moves the first access to a buffer; 0 if it runs once.
  int64_t stride(const Buffer& buffer, const Var& var) const;
  /// What the last statement writes, and the first other buffer that is read, if any.
  Buffer target() const;
  Buffer source() const;
  /// Where a loop reads padding. If all of the nest does, it is all `before`.
  Strip strip(const Var& var) const;
  /// What the last statement stores for padding; zero if it reads none.
  Expr padding() const;
  /// The constant factor in a sum of products: a row for each iteration of a loop, and a column for each product.
  Matrix weights(const Var& rows) const;
  /// The same, row after row.
  std::vector<int64_t> flat_weights(const Var& rows) const;
  /// A constant of two axes, from the row that the first iteration reads. Empty if it reads none.
  Matrix constant(const std::string& buffer) const;

 private:
  Expr last_value() const;

  For loop_;
  /// With the nest's own loops.
  Scope scope_;
  const Names& names_;
};

}  // namespace convmill::ir
