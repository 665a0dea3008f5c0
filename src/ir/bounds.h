#pragma once

#include <utility>
#include <vector>

#include "ir/stmt.h"

namespace convmill::ir {

/// The integers from `low` to `high`, both included.
struct Interval {
  int64_t low, high;

  static Interval of(DType dtype) { return {lowest(dtype), highest(dtype)}; }
  bool is_point() const { return low == high; }
  bool contains(const Interval& other) const { return low <= other.low && other.high <= high; }
};

/// The loops around a place in a kernel, outermost first, with the values that their variables can take.
class Scope {
 public:
  /// The scope of the loop's body.
  Scope inside(const For& loop) const;
  Scope with(const Var& var, Interval range) const;

  /// 0 for a variable that is not in scope, else 1 for the outermost loop and so on.
  int depth_of(const Var& var) const;
  /// Every value that an integer or boolean expression can have, and perhaps more.
  Interval bounds(const Expr& expr) const;

 private:
  std::vector<std::pair<Var, Interval>> vars_;
};

/// Shows every statement, outermost first, with its scope.
void visit_scoped(const Block& block, const Scope& scope, const std::function<void(const Stmt&, const Scope&)>& visit);

}  // namespace convmill::ir
