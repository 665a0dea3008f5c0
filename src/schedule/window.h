#pragma once

#include "schedule/schedule.h"

/// What `stage`, `pack` and `compute_at` share.
namespace convmill::ir {

/// A box of a buffer's elements: a corner that may move with the outer loops, and fixed extents.
struct Window {
  std::vector<Expr> corner;
  Shape shape;
  /// How far apart in the buffer its neighbours lie.
  Shape steps;

  /// The box that holds every element of `buffer` that the block touches, as it must. `scope` is the block's own.
  static Window of(std::string_view primitive, const Block& block, const Buffer& buffer, const Scope& scope,
                   const std::vector<size_t>& sparse_axes = {});

  /// Where an element lies in `copy`, which holds the window.
  Ref to_copy(const Ref& element, const Buffer& copy) const;
  /// The element of `buffer` that lies at `indices` in the window.
  Ref to_original(std::span<const Var> indices, const Buffer& buffer) const;
};

/// Changes, in each of the block's expressions, the largest parts that read `buffer` and pass the test.
Block map_operands(Block block, const std::string& buffer, const std::function<bool(const Expr&)>& test,
                   const std::function<Expr(const Expr&)>& change);

/// The value of the padding, if the block reads that of `buffer`.
std::optional<Expr> padding_of(const Block& block, const std::string& buffer);

/// The type in which `into` keeps `value`; it refuses one that is too narrow.
DType storage_type(std::string_view primitive, const Expr& value, const Staging& into);

/// Replaces each allocation of the named buffer by what `change` makes of it, given the scope around it.
Block rewrite_allocs(Block block, const std::string& buffer, const std::function<Stmt(Alloc, const Scope&)>& change,
                     const Scope& scope = {});

}  // namespace convmill::ir
