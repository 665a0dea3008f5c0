#pragma once

#include "targets/cuda/launches.h"
#include "targets/cuda/tiles.h"

namespace convmill::cuda {

/// One of the loops that a tile's rows or columns are split into.
struct Digit {
  enum Side : uint8_t { row, column };
  ir::Var var;
  Side side;
  int64_t extent;
};
using Digits = std::vector<Digit>;

/// A convolution's loops, blocked as every tensor core wants them:
///
///     for part, mo, g, ko on blocks:
///       alloc sum[rows, columns]
///       for m, k: sum[m, k] = 0
///       for step:
///         alloc a[rows, depth] = the data that the step reads
///         for m, k, c: sum[m, k] += a[m, c] * kernel[...]
///       for em, ek: out[...] = sum[em, ek], with the bias and the rest of the layer
///
/// Each generation's schedule goes on from there.
class Gemm {
 public:
  Gemm(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer, const Product& product, const Tile& tile,
       ir::Memory staging);

  /// Splits `m` and `k` into `digits`, slowest first, and gives `sum` an axis for each in `order`. The first `teams` of
  /// those loops are outside `kk`, which counts instructions along a step. The weights are packed to suit, and staged
  /// in `b[columns, depth]` with the columns in that order too.
  void arrange(const Digits& digits, const std::vector<ir::Var>& order, size_t teams);
  /// Replaces the loops from `first` on, which sum and which clear, by instructions that say the same.
  void tensorize(const ir::Var& first, ir::Instruction product, ir::Instruction clear);
  /// The meaning of the first of those: `sum += a * b`, with operands in these memories and rows this far apart.
  ir::Instruction product_from(const ir::Var& first, ir::Memory sums, ir::Memory a, ir::Memory b, int64_t pitch) const;
  /// And of the second.
  ir::Instruction clear_from(const ir::Var& first, ir::Memory sums) const;

  /// Shares the copy into `a` or `b` among the threads, 16 bytes at a time. `loops` are the copy's, outermost first.
  void share_copy(const std::vector<ir::Var>& loops);
  /// Stores the neighbouring channels that one thread holds, in wide pieces.
  void store_run(const ir::Var& run, int64_t length);
  Scheduled finish(const Teamwork& teamwork);

  /// The buffer that the last nest writes, and its type.
  std::string result() const { return tile.parts > 1 ? "partial" : "out"; }
  DType result_type() const { return tile.parts > 1 ? product.sum : product.out; }
  /// The step's place in the whole sum.
  ir::Expr whole_step() const;

  const ir::Var part{"part"}, mo{"mo"}, g{"g"}, ko{"ko"}, step{"step"}, m{"m"}, k{"k"}, kk{"kk"}, c{"c"}, em{"em"},
      ek{"ek"};
  const Product product;
  const Tile tile;
  const int64_t depth, steps;

 private:
  Digits from(const ir::Var& first) const;

  const Gpu& gpu_;
  ir::Memory staging_;
  Lowered lowered_;
  /// In the order of `sum`'s axes.
  Digits digits_;

 public:
  ir::Schedule s;
};

/// Splits a loop into the digits of one side, which are given slowest first.
void split_into(ir::Schedule& schedule, const ir::Var& loop, const Digits& digits, Digit::Side side);

/// PTX's name for a type of factor or sum, where float32 factors are tf32.
std::string_view ptx_type(DType dtype, bool is_factor);

}  // namespace convmill::cuda
