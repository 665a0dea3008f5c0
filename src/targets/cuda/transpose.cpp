#include <algorithm>
#include <bit>

#include "targets/cuda/launches.h"
#include "targets/cuda/schedules.h"

namespace convmill::cuda {

using namespace ir;

/// With only a few elements along either axis, a warp's plain accesses already fill their lines between them.
bool moves_last_axis(const graph::Graph& graph, const graph::Layer& layer) {
  constexpr int64_t least_extent = 8;
  const auto* transpose = std::get_if<graph::Transpose>(&layer.head().op);
  if (transpose == nullptr || transpose->axes.empty()) return false;
  const Shape& shape = graph.type(layer.head().inputs[0]).shape;
  return transpose->axes.back() + 1 != std::ssize(shape) && shape[transpose->axes.back()] >= least_extent &&
         shape.back() > 1;
}

Scheduled schedule_transpose(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer) {
  constexpr int64_t tile_elements = 1024, bank_bytes = 4;
  const std::vector<int>& axes = std::get<graph::Transpose>(layer.head().op).axes;
  const graph::TensorType& result = graph.type(layer.output());
  const auto whole_power = [](int64_t extent) {
    return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(extent)));
  };
  // Neighbours along `read` lie side by side in the data, and along `written` in the result.
  const size_t read_axis = std::ranges::max_element(axes) - axes.begin();
  const int64_t width = std::min(warp_size, whole_power(result.shape[read_axis]));
  const int64_t height = std::min(tile_elements / width, whole_power(result.shape.back()));
  const Var read{"read"}, written{"written"};

  Lowered lowered = lower(graph, layer);
  std::vector<Var> outer;
  for (const For* loop : perfect_nest(lowered.kernel.body.at(0))) outer.push_back(loop->var);
  Schedule s{std::move(lowered.kernel)};
  s.prove_parallel(outer);
  s.split(outer[read_axis], outer[read_axis], read, width, Tail::overrun);
  s.split(outer.back(), outer.back(), written, height, Tail::overrun);
  std::vector<Var> order = outer;
  order.insert(order.end(), {read, written});
  const Staged turned = s.reorder(order).gather("data", outer.back(), {{written}, {read}}, {"turned", shared_memory()});
  // The padding spreads a column over the banks.
  s.lay_out(turned.buffer, {{0, 1, height}, {1, 1, width + ceil_div(bank_bytes, size_of(result.dtype))}});
  for (const Var& loop : outer) s.bind(loop, blocks);
  for (const Var& loop : {turned.loops[0], turned.loops[1], read, written}) s.bind(loop, threads);
  lowered.kernel = s.kernel();
  return launched(gpu, std::move(lowered));
}

}  // namespace convmill::cuda
