#include "targets/cuda/gemm.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "support/lists.h"
#include "targets/cuda/moves.h"
#include "targets/cuda/schedules.h"
#include "targets/cuda/tf32.h"

namespace convmill::cuda {

using namespace ir;

namespace {

std::vector<Var> vars_of(const Digits& digits, std::optional<Digit::Side> side = {}) {
  std::vector<Var> vars;
  for (const Digit& digit : digits)
    if (digit.side == side.value_or(digit.side)) vars.push_back(digit.var);
  return vars;
}

Shape extents_of(const Digits& digits) {
  Shape extents;
  for (const Digit& digit : digits) extents.push_back(digit.extent);
  return extents;
}

}  // namespace

Gemm::Gemm(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer, const Product& product,
           const Tile& tile, Memory staging)
    : product{product},
      tile{tile},
      depth{product.elements_in(tile.step_bytes)},
      steps{product.steps(tile.step_bytes, tile.tap_by_tap) / tile.parts},
      gpu_{gpu},
      staging_{staging},
      lowered_{lower(graph, layer, {.only_products = true})},
      s{with_tf32_filter(lowered_.kernel, product.shape.op.filter_layout)} {
  const ConvLoops conv;
  require_sum(lowered_.kernel);
  s.prove_parallel({conv.n, conv.y, conv.x, k})
      .fuse(conv.n, conv.y, m)
      .fuse(m, conv.x, m)
      .split(k, g, k, product.columns())
      .fuse(conv.ry, conv.rx, conv.ry);
  if (tile.tap_by_tap)
    s.split(c, step, c, depth, Tail::overrun).fuse(conv.ry, step, step);
  else
    s.fuse(conv.ry, c, c).split(c, step, c, depth, Tail::overrun);
  std::vector<Var> outer{mo, g, ko};
  if (tile.parts > 1) {
    s.split(step, part, step, steps).split_sum(m, part, "partial");
    outer.insert(outer.begin(), part);
  }
  s.split(m, mo, m, tile.rows, Tail::overrun).split(k, ko, k, tile.columns, Tail::overrun);
  s.reorder(concatenated<Var>({outer, {m, k}}));
  for (const Var& loop : outer) s.bind(loop, blocks);
  s.defer(m, em).rename({k, em}, ek).reorder({step, m, k, c});
  s.gather("data", step, {{m}, {c}}, {"a", staging});
}

void Gemm::arrange(const Digits& digits, const std::vector<Var>& order, size_t teams) {
  std::vector<AxisPart> axes;
  for (const Var& var : order) {
    const auto digit = std::ranges::find(digits, var, &Digit::var);
    int64_t stride = 1;
    for (auto later = digit + 1; later != digits.end(); ++later)
      stride *= later->side == digit->side ? later->extent : 1;
    axes.push_back({static_cast<size_t>(digit->side), stride, digit->extent});
    digits_.push_back(*digit);
  }
  split_into(s, m, digits, Digit::row);
  split_into(s, k, digits, Digit::column);
  s.lay_out("sum", axes).split(c, kk, c, product.instruction_depth);
  std::vector<Var> loops = concatenated<Var>({order, {c}});
  loops.insert(loops.begin() + static_cast<ptrdiff_t>(teams), kk);
  s.reorder(loops);

  const std::vector<Var> columns = vars_of(digits_, Digit::column);
  s.pack(
      "kernel",
      concatenated<Var>({tile.parts > 1 ? std::vector{part, g, ko, step} : std::vector{g, ko, step}, columns, {kk, c}}),
      {"weights", arena_memory, product.weights});
  s.gather("weights", step, {columns, {kk, c}}, {"b", staging_});
}

Digits Gemm::from(const Var& first) const { return {std::ranges::find(digits_, first, &Digit::var), digits_.end()}; }

Instruction Gemm::product_from(const Var& first, Memory sums, Memory a, Memory b, int64_t pitch) const {
  const Digits digits = from(first);
  std::array<Expr, 2> index{0, 0};
  std::array<int64_t, 2> count{1, 1};
  for (const Digit& digit : digits) {
    index.at(digit.side) = index.at(digit.side) * digit.extent + digit.var;
    count.at(digit.side) *= digit.extent;
  }
  const int64_t length = product.instruction_depth;
  const Operand sum = operand(Role::inout, "sum", product.sum, extents_of(digits), sums);
  const Operand left = operand(Role::in, "a", product.data, {count[0], length}, a).strided({pitch, 1});
  const Operand right = operand(Role::in, "b", product.weights, {count[1], length}, b).strided({pitch, 1});
  const Reduce add{Op::add,
                   {sum.buffer, as_indices(vars_of(digits))},
                   cast(product.sum, left(index[0], c)) * cast(product.sum, right(index[1], c))};
  return {.operands = {sum, left, right},
          .meaning = nest(vars_of(digits), extents_of(digits), {For{c, length, {add}}})};
}

Instruction Gemm::clear_from(const Var& first, Memory sums) const {
  const std::vector<Var> vars = vars_of(from(first));
  const Operand sum = operand(Role::out, "sum", product.sum, extents_of(from(first)), sums);
  return {.name = "cuda.clear",
          .operands = {sum},
          .meaning = nest(vars, sum.buffer->shape, {Store{{sum.buffer, as_indices(vars)}, constant(product.sum, 0)}})};
}

void Gemm::tensorize(const Var& first, Instruction product_instruction, Instruction clear) {
  s.tensorize({first, step}, std::make_shared<const Instruction>(std::move(product_instruction)));
  s.tensorize(first, std::make_shared<const Instruction>(std::move(clear))).unroll({kk});
}

void Gemm::share_copy(const std::vector<Var>& loops) {
  const Var element{loops.back().name + "_element"};
  s.split(loops.back(), loops.back(), element, product.elements_in(widest_move));
  for (const Var& loop : loops) s.bind(loop, threads);
  s.widen(element);
}

/// A swizzle keeps no more than one move together, and narrower stores to shared memory would conflict. Where
/// registers are scarcer it counts for more that a quantised layer reads four tables for each element.
void Gemm::store_run(const Var& run, int64_t length) {
  const Var element{"v"};
  const int64_t most = tile.tap_by_tap ? 16 : 8;
  s.split(run, run, element,
          std::gcd(std::min({length, most, widest_move / size_of(result_type())}), product.columns()))
      .unroll({run})
      .widen(element);
}

Expr Gemm::whole_step() const { return tile.parts > 1 ? part * steps + step : Expr{step}; }

Scheduled Gemm::finish(const Teamwork& teamwork) {
  tensorize_moves(s, tile.stages > 1);
  lowered_.kernel = s.kernel();
  return launched(gpu_, std::move(lowered_), teamwork);
}

void split_into(Schedule& schedule, const Var& loop, const Digits& digits, Digit::Side side) {
  const Var outermost = vars_of(digits, side).front();
  for (const Digit& digit : std::views::reverse(digits))
    if (digit.side == side && digit.var != outermost) schedule.split(loop, loop, digit.var, digit.extent, Tail::refuse);
  schedule.rename(loop, outermost);
}

std::string_view ptx_type(DType dtype, bool is_factor) {
  switch (dtype) {
    case DType::float16: return "f16";
    case DType::bfloat16: return "bf16";
    case DType::float32: return is_factor ? "tf32" : "f32";
    case DType::int8: return "s8";
    case DType::uint8: return "u8";
    default: return "s32";
  }
}

}  // namespace convmill::cuda
