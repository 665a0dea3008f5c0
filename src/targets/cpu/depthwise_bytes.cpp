#include <array>

#include "ir/walk.h"
#include "support/lists.h"
#include "targets/cpu/schedules.h"
#include "targets/target.h"

namespace convmill::cpu {

using namespace ir;

/// Each lane's word holds one channel of up to four rows, and serves every pixel of the tile that reads its column.
Lowered schedule_depthwise_bytes(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const Isa& isa = machine.isa;
  const auto& [dot, lanes, pixels] = isa.dot_down.value();
  const int64_t most_pixels = std::array{pixels, pixels / 2, pixels * 10 / 7}.at(machine.choice.rank % 3);
  const ConvShape shape = ConvShape::of(graph, layer.head());
  const DType data = graph.type(layer.head().inputs[0]).dtype;
  const auto [n, y, x, k, ry, rx, c] = ConvLoops{};
  const Var band{"band"}, xi{"xi"}, lane{"lane"}, j{"j"};
  const int sharers = is_worth_sharing(shape.macs()) ? machine.threads : 1;
  Lowered lowered = lower(graph, layer, {.data_origin = origin_for(dot, data), .short_scaling = isa.scaling});
  require_sum(lowered.kernel);
  Schedule s{std::move(lowered.kernel)};
  s.split(k, k, lane, lanes).split(ry, ry, j, dot.span());
  const std::vector<Var> products = dot.depth > 1 ? std::vector{lane, j} : std::vector{j, lane};
  s.pack("kernel", concatenated<Var>({{k, ry, rx}, products}), {"weights", arena_memory, dot.weights}, dot.depth);
  s.split(y, band, y, depthwise_band(isa.core, shape, sharers)).reorder({band, k, y, x});
  if (sharers > 1) s.bind(band, cpu_threads);
  s.partition(band).partition(k).partition(ry);
  const Staged window = s.stage("data", k, {.name = "window", .dtype = dot.data});
  // Rows go inside columns, so that one load has four of them. The last such load needs room beyond its rows.
  const int64_t rows = s.buffer(window.buffer)->shape[1];
  s.lay_out(window.buffer, {{0, 1, 1}, {2, 1, 0}, {1, 1, rows + 3}, {3, 1, lanes}});
  s.partition(window.loops[2]).guard(window.loops[1]);
  s.split(x, x, xi, ceil_div(shape.columns, ceil_div(shape.columns, most_pixels)));
  s.reorder(concatenated<Var>({{x, ry, xi, rx, c}, products})).partition(x).unroll({xi, rx});
  lowered.kernel = s.place("sum", isa.memory)
                       .tensorize({products.front(), c}, isa.instructions)
                       .vectorize(lane, isa.instructions)
                       .kernel();
  return lowered;
}

}  // namespace convmill::cpu
