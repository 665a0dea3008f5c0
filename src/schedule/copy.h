#pragma once

#include <optional>
#include <vector>

#include "ir/bounds.h"

namespace convmill::ir {

/// An expression that computes nothing: an element where all the conditions hold, and a constant elsewhere.
struct Copied {
  Ref source;
  std::vector<Expr> conditions;
  std::optional<Expr> fill;

  /// Takes apart a load, perhaps with padding, perhaps inside selects.
  static std::optional<Copied> of(const Expr& expr, const Scope& scope);
  /// With at most one select, and no padding.
  Expr to_expr() const;
};

/// One Store or Reduce under any number of conditions.
struct Guarded {
  std::vector<Expr> conditions;
  Stmt step;

  static std::optional<Guarded> of(const Block& block, const Scope& scope);
};

/// Adds the parts of a conjunction that are neither there already nor always true.
void add_condition(std::vector<Expr>& conditions, const Expr& condition, const Scope& scope);
Expr all_of(const std::vector<Expr>& conditions);
/// The block, under an If unless there are no conditions.
Block under(const std::vector<Expr>& conditions, Block block);

}  // namespace convmill::ir
