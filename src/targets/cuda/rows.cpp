#include <fmt/core.h>

#include <numeric>

#include "ir/walk.h"
#include "targets/cuda/launches.h"
#include "targets/cuda/schedules.h"

namespace convmill::cuda {
namespace {

using namespace ir;

/// Joins what each lane holds to a total, which every lane then has.
Call warp_reduction(const Reduce& step, const Buffer& parts) {
  const Var i{"i"};
  const Operand total = operand(Role::inout, "total", parts->dtype, {1}),
                held = operand(Role::in, "parts", parts->dtype, {warp_size}, thread_memory);
  const bool adds = step.op == Op::add;
  return call_of({.name = adds ? "cuda.warp_sum" : "cuda.warp_max",
                  .operands = {total, held},
                  .meaning = {For{i, warp_size, {Reduce{step.op, total.at(0), held(i)}}}},
                  .text = fmt::format("@reduce_warp<{}>($total, *$parts);", adds),
                  .helpers = {R"(template <bool adds, class Value>
static __device__ inline void @reduce_warp(Value *total, Value own) {
#pragma unroll
  for (int step = 16; step >= 0; step = step ? step / 2 : -1) {
    const Value other = step ? __shfl_xor_sync(0xffffffff, own, step) : *total;
    own = adds ? own + other : own > other || own != own ? own : other;
  }
  *total = own;
})"}},
                 {View{step.target, {1}}, View{{parts, {0}}, {1}}});
}

/// Deals out a loop along the row among the lanes. If it reduces, each lane first reduces its own elements.
Stmt among_lanes(For loop) {
  const Var lane{"each_lane"};
  const int64_t length = as_integer(loop.extent).value();
  const Expr index = loop.var * warp_size + lane;
  const auto along_row = [&] {
    return For{
        loop.var, ceil_div(length, warp_size), {If{less(index, length), substitute(loop.body, loop.var, index)}}};
  };
  auto* step = loop.body.back().as<Reduce>();
  if (step == nullptr) return For{lane, warp_size, {along_row()}, {.bound_to = lanes}};

  const Reduce whole = *step;
  const DType dtype = whole.value.dtype();
  const Ref own{make_buffer("own", dtype, {}, stack_memory)},
      held{make_buffer("held", dtype, {warp_size}, thread_memory), {lane}};
  step->target = own;
  const Store start{own, whole.op == Op::add ? constant(dtype, 0) : load(whole.target)};
  const For each{
      lane, warp_size, {Alloc{own.buffer, {start, along_row(), Store{held, load(own)}}}}, {.bound_to = lanes}};
  return Alloc{held.buffer, {each, warp_reduction(whole, held.buffer)}};
}

/// Every lane does what lies outside those loops.
Block with_lanes(Block block, int64_t length) {
  for (Stmt& stmt : block) {
    if (const auto* loop = stmt.as<For>(); loop != nullptr && as_integer(loop->extent) == length)
      stmt = among_lanes(*loop);
    else
      for (Block* inner : blocks_of(stmt)) *inner = with_lanes(std::move(*inner), length);
  }
  return block;
}

}  // namespace

bool reduces_long_rows(const graph::Graph& graph, const graph::Layer& layer) {
  constexpr int64_t least_length = 16;
  const graph::Node& node = layer.head();
  const auto* softmax = std::get_if<graph::Softmax>(&node.op);
  const auto* mean = std::get_if<graph::Mean>(&node.op);
  if (softmax == nullptr && (mean == nullptr || mean->axes.size() != 1)) return false;
  const Shape& shape = graph.type(node.inputs[0]).shape;
  const int axis = softmax != nullptr ? softmax->axis : mean->axes[0];
  return shape[axis] >= least_length && strides_of(shape)[axis] == 1;
}

Scheduled schedule_rows(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer) {
  constexpr int64_t most_warps = 4;
  const graph::Node& node = layer.head();
  const Shape& shape = graph.type(node.inputs[0]).shape;
  const auto* softmax = std::get_if<graph::Softmax>(&node.op);
  const int64_t length = shape[softmax != nullptr ? softmax->axis : std::get<graph::Mean>(node.op).axes[0]];
  Lowered lowered = lower(graph, layer);
  const std::vector<const For*> loops = perfect_nest(lowered.kernel.body.at(0));
  std::vector<Var> outer;
  for (const For* loop : loops) outer.push_back(loop->var);

  const Var row = outer.front(), group{"rows"};
  Schedule s{lowered.kernel};
  s.prove_parallel(outer);
  for (const Var& inner : std::span{outer}.subspan(1)) s.fuse(row, inner, row);
  s.split(row, group, row, std::gcd(element_count(shape) / length, most_warps)).bind(group, blocks).bind(row, warps);
  Kernel kernel = s.kernel();
  Block& of_row = kernel.body.at(0).as<For>()->body.at(0).as<For>()->body;
  of_row = with_lanes(std::move(of_row), length);
  lowered.kernel = Schedule{std::move(kernel)}.block_sums(plain_sums).kernel();
  return launched(gpu, std::move(lowered));
}

}  // namespace convmill::cuda
