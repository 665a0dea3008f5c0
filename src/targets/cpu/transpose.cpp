#include <algorithm>
#include <map>

#include "support/lists.h"
#include "targets/cpu/schedules.h"

namespace convmill::cpu {

using namespace ir;

/// Swaps the two axes that are innermost before and after in blocks of 8 by 8, which covers NCHW to NHWC and back.
Lowered schedule_transpose(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const std::vector<int>& from = std::get<graph::Transpose>(layer.head().op).axes;
  Lowered lowered = lower(graph, layer);
  Schedule s{std::move(lowered.kernel)};
  // Neighbouring axes that stay neighbours are one axis.
  std::vector<Var> axes = numbered("i", from.size());
  const Var read_along = axes.at(std::ranges::max_element(from) - from.begin());
  std::map<std::string, int64_t> extents;
  for (size_t axis = 0; axis < axes.size(); ++axis) extents[axes[axis].name] = graph.type(layer.output()).shape[axis];
  for (size_t axis = from.size(); axis-- > 1;) {
    if (from[axis] != from[axis - 1] + 1) continue;
    s.fuse(axes[axis - 1], axes[axis], axes[axis]);
    extents[axes[axis].name] *= extents[axes[axis - 1].name];
    axes.erase(axes.begin() + static_cast<ptrdiff_t>(axis) - 1);
  }
  const Var written_along = axes.back(), row{"row"}, column{"column"}, stretch{"stretch"};
  if (read_along == written_along) throw ScheduleError{"transpose", "plain loops are as quick"};
  if (extents[written_along.name] <= (is_float(s.buffer("data")->dtype) ? 3 : 4)) {
    // C compilers interleave a few planes by shuffles, once the loop over them is written out.
    lowered.kernel = s.unroll({written_along}).kernel();
    return lowered;
  }
  // The longer axis, the pixels, goes innermost, a stretch at a time: few streams are then far apart at once.
  constexpr int64_t blocks_in_stretch = 32;
  const bool writes_far = extents[written_along.name] > extents[read_along.name];
  const Var &longer = writes_far ? written_along : read_along, &shorter = writes_far ? read_along : written_along;
  std::erase_if(axes, [&](const Var& axis) { return axis == longer || axis == shorter; });
  s.split(read_along, read_along, row, transpose_side).split(written_along, written_along, column, transpose_side);
  s.split(longer, stretch, longer, blocks_in_stretch)
      .reorder(concatenated<Var>({axes, {stretch, shorter, longer, row, column}}));
  share_outer_loop(s, machine, element_count(graph.type(layer.output()).shape));
  lowered.kernel = s.partition(stretch)
                       .partition(read_along)
                       .partition(written_along)
                       .tensorize(row, machine.isa.instructions)
                       .kernel();
  return lowered;
}

}  // namespace convmill::cpu
