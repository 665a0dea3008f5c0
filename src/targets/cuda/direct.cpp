#include <numeric>

#include "ir/walk.h"
#include "lower/conv.h"
#include "targets/cuda/epilogue.h"
#include "targets/cuda/launches.h"
#include "targets/cuda/moves.h"
#include "targets/cuda/schedules.h"

namespace convmill::cuda {

using namespace ir;

/// Neighbouring threads take neighbouring channels, so a warp reads whole lines. The pixels of one thread share each
/// weight and, in a depthwise layer, a window of the row. `for n, y, x, k: for ry, rx, c: sum += ...` becomes
///
///     for n, y, x, k on the grid:
///       for ry:
///         alloc window = the pixels of the row that `rx` and `xi` read
///         for rx, c, xi, v: sum[xi, v] += window[...] * weights[ry, rx, c, k, v]
Scheduled schedule_direct(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer) {
  constexpr int64_t most_taps_unrolled = 7, most_in_window = 12;
  const ConvShape shape = ConvShape::of(graph, layer.head());
  const DType dtype = graph.type(layer.head().inputs[0]).dtype;
  const int64_t channels = shape.op.groups * shape.out_channels,
                outputs = shape.batch * shape.rows * shape.columns * channels;
  const int64_t usual_run = size_of(dtype) == 4 || dtype == DType::int16 ? 4 : 8;
  const int64_t run = std::gcd(std::max(usual_run, gpu.runs_epilogue ? shown_run(graph.type(layer.output())) : 1),
                               shape.in_channels == 1 ? channels : shape.out_channels);
  int64_t pixels = shape.columns % 4 == 0 || shape.columns > 12 ? 4 : 2;
  while (pixels > 1 && (pixels > shape.columns || outputs / run / pixels < gpu.multiprocessors * 2 * warpgroup_size))
    pixels /= 2;

  const auto [n, y, x, k, ry, rx, c] = ConvLoops{};
  const Var xi{"xi"}, lane{"v"};
  Lowered lowered = lower(graph, layer);
  require_sum(lowered.kernel);
  Schedule s{std::move(lowered.kernel)};
  s.prove_parallel({n, y, x, k}).split(k, k, lane, run);
  s.pack("kernel", {ry, rx, c, k, lane}, {"weights", arena_memory, is_float(dtype) ? dtype : DType::int16});
  s.split(x, x, xi, pixels, Tail::overrun);
  s.reorder({n, y, x, k, ry, rx, c, xi, lane});
  for (const Var& var : {n, y, x, k}) s.bind(var, grid);
  s.unroll({xi});
  if (shape.taps_across <= most_taps_unrolled) s.unroll({rx});
  if (shape.in_channels == 1 && shape.taps_down <= 3) s.unroll({ry});
  const int64_t window = (pixels - 1) * shape.op.columns.stride + shape.op.columns.span(shape.taps_across);
  if (shape.is_depthwise() && shape.taps_across <= most_taps_unrolled && window <= most_in_window &&
      window < pixels * shape.taps_across) {
    const Staged row = s.stage("data", ry, {"window", stack_memory});
    s.unroll({row.loops[2]}).widen(row.loops[3]);
  }
  tensorize_moves(s.block_sums(dot_products).widen(lane));
  lowered.kernel = s.kernel();
  return launched(gpu, std::move(lowered));
}

}  // namespace convmill::cuda
