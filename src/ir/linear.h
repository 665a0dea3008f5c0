#pragma once

#include <vector>

#include "ir/bounds.h"

namespace convmill::ir {

/// An index as a constant plus multiples of distinct atoms. An atom is whatever is not a sum or a multiple: a variable,
/// a quotient, a minimum.
struct Linear {
  struct Term {
    Expr atom;
    int64_t factor;
  };
  std::vector<Term> terms;
  int64_t constant = 0;

  static Linear of(const Expr& expr);

  /// Adds `factor` times `other`.
  Linear& add(const Linear& other, int64_t factor = 1);
  int64_t factor_of(const Expr& atom) const;
  /// Removes the terms that pass the test, and returns them.
  Linear take(const std::function<bool(const Term&)>& test);

  Interval bounds(const Scope& scope) const;
  /// With the terms of outer loops first, so that a C compiler can hoist their sum.
  Expr to_expr(const Scope& scope) const;
};

}  // namespace convmill::ir
