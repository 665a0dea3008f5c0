#pragma once

#include "targets/cuda/gpu.h"

namespace convmill::cuda {

/// One of the loops that the rows or the columns of a tile of sums are split into.
struct TileAxis {
  enum Side : uint8_t { row, column };
  ir::Var var;
  Side side;
  int64_t extent;
  /// The workers among which it is dealt out. If there are none, one thread holds all its values.
  std::string workers;
};

/// Where the sums of a tile, or of one instruction, lie. In each of these the first axis is the slowest: the rows, the
/// columns, the lanes of a warp, and the registers of a thread.
using Layout = std::vector<TileAxis>;

Layout side_of(const Layout& layout, TileAxis::Side side);
std::vector<ir::Var> vars_of(const Layout& layout);
Shape extents_of(const Layout& layout);
/// The number of rows, or columns; and the index of the one that the axes' variables stand for.
int64_t extent_of(const Layout& layout, TileAxis::Side side);
ir::Expr index_of(const Layout& layout, TileAxis::Side side);

/// The types that a matrix instruction works on.
struct Factors {
  DType data, weights, sum;
  /// How many products it adds to each sum.
  int64_t instruction_depth = 32 / size_of(data);
};

/// The meaning of a matrix instruction, `sum += a * b`. `sum` has the layout's axes. `a` has a row for each of its rows
/// and `b` one for each of its columns, `pitch` elements apart.
ir::Instruction multiplying(const Factors& factors, const Layout& layout, ir::Memory sums, ir::Memory a, ir::Memory b,
                            int64_t pitch);
/// And of the one that makes those sums zero.
ir::Instruction clearing(const Factors& factors, const Layout& layout, ir::Memory sums);

}  // namespace convmill::cuda
