#include "targets/cortex_m/kernels/fold.h"
#include "targets/cortex_m/layer_schedule.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

/// The loops are over windows, channels, and the rows and columns of taps.
void fold_windows(LayerSchedule& s, Fold fold, const std::array<Var, 4>& loops) {
  s.tensorize(loops[0], [&](const SiteNest& nest) {
    const Buffer data = nest.source();
    fold.windows = nest.extent(loops[0]);
    fold.channels = nest.extent(loops[1]);
    fold.down = nest.strip(loops[2]);
    fold.across = nest.strip(loops[3]);
    fold.strides = {nest.stride(data, loops[0]), nest.stride(data, loops[2]), nest.stride(data, loops[3])};
    if (fold.down.count * fold.across.count == 0) throw ScheduleError{"pool", "a window is all padding"};
    return fold.kernel();
  });
}

}  // namespace

/// Each run of windows with the same borders is one call.
Scheduled schedule_pool(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const bool is_max = std::get<graph::Pool2d>(layer.head().op).kind == graph::Pool2d::Kind::max;
  const graph::TensorType& result = graph.type(layer.output());
  const std::vector<Var> i = numbered("i", 4), r = numbered("r", 2);
  const Var piece{"piece"};
  LayerSchedule s{machine, graph, layer};
  if (!touches(s.kernel().body, "data")) throw ScheduleError{"pool", "every tap falls on padding"};
  s.specialize(i[1]).specialize(i[2]);
  if (!is_max) {
    const int64_t width = largest_piece(result.shape[2], 1, machine.scratch_bytes(),
                                        [&](int64_t windows) { return 4 * windows * result.shape[3]; });
    s.split(i[2], piece, i[2], width).partition(piece);
    s.separate("sum", {i[2], i[3]});
  }
  fold_windows(s, {.isa = machine.isa, .dtype = result.dtype, .is_max = is_max}, {i[2], i[3], r[0], r[1]});
  Scheduled scheduled = s.finish();
  if (!is_max) scheduled.remarks.scalar = "its sums are divided one at a time";
  return scheduled;
}

/// The axes are one row of taps, and those after them are the channels.
Scheduled schedule_mean(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const graph::TensorType& data = graph.type(layer.head().inputs[0]);
  const std::vector<int>& axes = std::get<graph::Mean>(layer.head().op).axes;
  const int64_t channels = strides_of(data.shape)[axes.back()];
  const int64_t taps = element_count(data.shape) / element_count(graph.type(layer.output()).shape);
  if (channels > machine.scratch_bytes()) throw ScheduleError{"mean", "its sums would take too much scratch"};
  const std::vector<Var> i = numbered("i", data.shape.size()), r = numbered("r", axes.size());
  const Var window{"window"}, row{"row"};
  LayerSchedule s{machine, graph, layer};
  for (size_t k = r.size() - 1; k-- > 0;) s.fuse(r[k], r.back(), r.back());
  for (size_t k = i.size() - 1; k-- > static_cast<size_t>(axes.back());) s.fuse(i[k], i.back(), i.back());
  s.split(r.back(), row, r.back(), taps).split(i.back(), window, i.back(), channels);
  const std::vector<Var> scaling = s.separate("sum", {window, i.back()});
  fold_windows(s, {.isa = machine.isa, .dtype = data.dtype, .is_max = false, .origin = data.zero_point()},
               {window, i.back(), row, r.back()});
  s.each_element(scaling);
  return s.finish();
}

}  // namespace convmill::cortex_m
