#include "targets/cpu/small_cores.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "lower/conv.h"
#include "targets/target.h"

namespace convmill::cpu {

using namespace ir;

/// A depthwise layer shares no pixel between channels, so its tiles have one.
Lowered schedule_small_tiles(const SmallTile& tile, const graph::Graph& graph, const graph::Layer& layer) {
  constexpr int64_t least_reads = 8;
  const ConvShape shape = ConvShape::of(graph, layer.head());
  const auto [n, y, x, k, ry, rx, c] = ConvLoops{};
  const Var g{"g"}, xi{"xi"}, ko{"ko"}, ki{"ki"};
  const int64_t pixels = shape.is_depthwise() ? 1 : std::min(shape.columns, tile.pixels);
  const int64_t side_by_side = shape.is_depthwise() ? shape.op.groups : shape.out_channels;
  const int64_t channels = std::min<int64_t>(side_by_side, pixels == 1 ? 8 : tile.channels);
  Lowered result = lower(graph, layer);
  require_sum(result.kernel);
  Schedule s{std::move(result.kernel)};
  s.split(k, g, k, side_by_side).split(k, ko, ki, channels).split(x, x, xi, pixels);
  const bool is_constant = s.buffer("kernel")->data.has_value();
  const bool stages = is_constant && 8 * channels * shape.depth() <= tile.scratch_bytes &&
                      shape.batch * shape.rows * ceil_div(shape.columns, pixels) >= least_reads;
  if (is_constant) s.pack("kernel", {g, ko, ry, rx, c, ki}, {"weights"});
  s.reorder(stages ? std::vector{g, ko, n, y, x, ry, rx, c, xi, ki} : std::vector{x, g, ko, ry, rx, c, xi, ki});
  const Staged near = stages ? s.stage("weights", ko, {.name = "near"}) : Staged{};
  if (is_constant) s.compress("weights", {0, 1, 5});
  s.partition(x).partition(ko).guard(ry).guard(rx);
  if (tile.vectors != nullptr) {
    s.unroll({xi})
        .block_sums(dot_products)
        .place("sum", tile.vectors->memory)
        .vectorize(ki, tile.vectors->instructions);
    if (stages) s.vectorize(near.loops.back(), tile.vectors->instructions);
  } else {
    if (tile.pixels > 1) s.unroll({xi, ki});
    s.block_sums(dot_products);
  }
  result.kernel = s.kernel();
  return result;
}

void vectorize_integer_softmax(Schedule& s, const Isa& isa) {
  const Var summed{"r0"}, stored{"i1"}, inner{"i2"}, lane{"lane"};
  const bool has_inner = s.buffer("data")->shape[2] > 1;
  if (has_inner) s.split(inner, inner, lane, isa.widest).reorder({summed, stored, lane}).partition(inner);
  for (const Var& along : {summed, stored}) {
    if (!has_inner) s.split(along, along, lane, isa.widest).partition(along);
    s.vectorize({lane, along}, isa.instructions);
  }
}

}  // namespace convmill::cpu
