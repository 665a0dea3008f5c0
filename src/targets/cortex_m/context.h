#pragma once

#include "lower/builder.h"
#include "targets/cortex_m/kernels/spread.h"
#include "targets/target.h"

/// What the schedules share.
namespace convmill::cortex_m {

/// The core, and what may be spent on speed.
struct Machine {
  Isa isa;
  /// About how much scratch a layer may take, and how long a loop's code may be.
  int64_t scratch_bytes, loop_bytes;

  static Machine of(Isa isa, Optimize optimize);
};

/// Rows of a buffer with two axes, from one on.
struct Rows {
  ir::Buffer buffer;
  ir::Expr first = 0;

  ir::Ref at(const ir::Expr& row, const ir::Expr& column) const { return {buffer, {first + row, column}}; }
  int64_t pitch() const { return buffer->shape[1]; }
};

/// The element that lies so many after another, for a view to start at.
ir::Ref advanced(ir::Ref element, const ir::Expr& count);

Lowered finish_kernel(KernelBuilder& builder, ir::Block body);
/// A block that has a new buffer in the arena.
ir::Block with_scratch(const std::string& name, DType dtype, Shape shape,
                       const std::function<ir::Block(const ir::Buffer&)>& body);
/// A constant of rows of equal length.
Rows constant_rows(KernelBuilder& builder, const std::string& name, DType dtype, int64_t rows,
                   const std::function<std::vector<int64_t>(int64_t)>& row);

/// Covers `extent` in pieces of `size`, of which the last may be shorter. `key` tells pieces that need different code
/// apart, by their start and length. Each run of like pieces is one loop, and `body` gets the start as an expression,
/// and then the start and length of the run's first piece.
template <class Key>
ir::Block in_pieces(const ir::Var& var, int64_t extent, int64_t size, const Key& key,
                    const std::function<ir::Block(const ir::Expr&, int64_t, int64_t)>& body) {
  ir::Block loops;
  for (int64_t start = 0, end = 0; start < extent; start = end) {
    const auto key_at = [&](int64_t at) {
      const int64_t length = std::min(size, extent - at);
      return std::pair{length, key(at, length)};
    };
    const auto first = key_at(start);
    while (end < extent && key_at(end) == first) end += size;
    loops.emplace_back(ir::For{var, (end - start) / size, body(var * size + start, start, first.first)});
  }
  return loops;
}
/// The same where only the length matters.
ir::Block in_pieces(const ir::Var& var, int64_t extent, int64_t size,
                    const std::function<ir::Block(const ir::Expr&, int64_t)>& body);

/// Of `count` positions, `step` apart from `start`, those before, in and after an axis of this extent.
Strip strip_of(int64_t start, int64_t step, int64_t count, int64_t extent);

/// The largest multiple of `unit`, or else `extent`, for which `bytes` is within the limit; but at least one unit.
/// Pieces of that size are about equal.
int64_t largest_piece(int64_t extent, int64_t unit, int64_t limit, const std::function<int64_t(int64_t)>& bytes);

}  // namespace convmill::cortex_m
