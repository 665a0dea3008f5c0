#include <algorithm>
#include <utility>

#include "graph/ranges.h"
#include "ir/walk.h"
#include "support/lists.h"
#include "targets/cpu/conv_plan.h"
#include "targets/cpu/schedules.h"
#include "targets/target.h"

namespace convmill::cpu {
namespace {

using namespace ir;

bool has_contiguous_taps(const ConvShape& shape) { return shape.op.groups == 1 && shape.op.columns.dilation == 1; }
int64_t run_of(const ConvShape& shape) {
  return (has_contiguous_taps(shape) ? shape.taps_across : 1) * shape.in_channels;
}

/// Whether data of the dot's own type has no zero point to lose, and no step that reaches past its end.
bool is_read_as_it_is(const Dot& dot, const ConvShape& shape) {
  return is_float(dot.data) || (size_of(dot.data) == 1 && run_of(shape) % dot.span() == 0);
}

/// Whether the two pixels of a pair always read data that lies equally far apart.
bool has_pairs(const ConvShape& shape) {
  const bool is_pointwise = shape.taps_down * shape.taps_across == 1 &&
                            shape.op.rows.stride * shape.op.columns.stride == 1 && !shape.is_padded();
  return shape.out_channels > 1 && (shape.columns % 2 == 0 || (is_pointwise && shape.rows * shape.columns > 1));
}

/// Makes one group of as many as fill a vector, and returns their number. It takes no more steps, and fewer stores.
int64_t join_narrow_groups(ConvShape& shape, int64_t lanes) {
  int64_t joined = shape.in_channels > 1 ? std::max<int64_t>(lanes / shape.out_channels, 1) : 1;
  while (shape.op.groups % joined != 0 || (joined > 1 && joined == shape.op.groups)) --joined;
  shape.op.groups /= joined;
  shape.in_channels *= joined;
  shape.out_channels *= joined;
  return joined;
}

}  // namespace

bool multiplies_bytes(const graph::Graph& graph, const graph::Node& conv) {
  const ConvShape shape = ConvShape::of(graph, conv);
  // A window that is all padding adds nothing only once the zero point is removed.
  const auto can_miss = [](const graph::Slide& slide, int64_t taps) {
    return std::max(slide.pad_before, slide.pad_after) >= slide.span(taps);
  };
  return !can_miss(shape.op.rows, shape.taps_down) && !can_miss(shape.op.columns, shape.taps_across) &&
         size_of(graph.type(conv.inputs[0]).dtype) == 1 && has_constant_weights(graph, conv) &&
         fits_int8(graph.type(conv.inputs[1]));
}

/// Other integers are widened to int16, with the zero points removed, and other floats to float32.
Dot dot_for(const Isa& isa, const graph::Graph& graph, const graph::Node& conv, bool in_pairs) {
  const DType data = graph.type(conv.inputs[0]).dtype;
  const ConvShape shape = ConvShape::of(graph, conv);
  const int64_t run = run_of(shape);
  if (is_float(data)) {
    const auto fits = [&](const Dot& dot) { return dot.data == data && run % dot.span() == 0; };
    const auto own = std::ranges::find_if(isa.dots, fits);
    return own != isa.dots.end() ? *own : isa.dot_of(DType::float32);
  }
  Dot best = isa.dot_of(DType::int16);
  if (run == 1) return {.data = DType::int16, .weights = DType::int16, .cost = best.cost, .working = best.working};
  if (!multiplies_bytes(graph, conv)) return best;
  bool is_symmetric = true;
  for_each_weight(graph, conv, [&](int64_t, int64_t, int64_t weight) { is_symmetric &= weight > INT8_MIN; });
  const auto suits = [&](const Dot& dot) {
    return size_of(dot.data) == 1 && (is_symmetric || !dot.is_symmetric) &&
           (dot.pixels == 1 || (in_pairs && has_pairs(shape)));
  };
  // Taking a pair's sums apart costs more than a step. Of two that cost the same, one that takes the data as it is
  // stored may save a copy.
  const auto cost = [&](const Dot& dot) {
    return std::pair{static_cast<double>(ceil_div(run, dot.span()) * dot.steps) * dot.cost + (dot.pixels > 1 ? 1.5 : 0),
                     size_of(dot.data) > 1 ? 2
                     : dot.data == data    ? 0
                                           : 1};
  };
  for (const Dot& dot : isa.dots)
    if (suits(dot) && cost(dot) < cost(best)) best = dot;
  return best;
}

Lowered schedule_conv(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const Isa& isa = machine.isa;
  ConvShape shape = ConvShape::of(graph, layer.head());
  Dot dot = dot_for(isa, graph, layer.head(), !machine.finishes_by_lane);
  const auto is_clamp = [](const graph::Node& node) { return graph::is_any<graph::Clamp>(node.op); };
  if (!std::all_of(layer.nodes.begin() + 1, layer.nodes.end(), is_clamp)) dot.working += isa.core.spare_registers;
  LowerOptions form{.short_scaling = isa.scaling};
  if (size_of(dot.data) == 1) form.data_origin = origin_for(dot, graph.type(layer.head().inputs[0]).dtype);
  // Zeros between the groups would spread a float's infinities.
  if (!is_float(dot.data)) form.joined_groups = join_narrow_groups(shape, isa.lanes);
  const int sharers = is_worth_sharing(shape.macs()) ? machine.threads : 1;
  const bool is_wide = sum_type_of(graph, layer.head()) == DType::int64;
  // The bands of a long single row, such as a signal or a sequence of tokens, go along it.
  constexpr int64_t long_row = 256;
  const bool is_one_row =
      shape.rows == 1 && shape.columns >= long_row && shape.op.groups == 1 && layer.bands == 1 && dot.pixels == 1;
  const ConvShape banded = is_one_row ? shape.transposed() : shape;
  ConvPlan plan = plan_conv(isa, banded, dot, sharers, machine.choice);
  form.only_products = is_wide;
  const bool by_lane = is_wide || machine.finishes_by_lane;
  const bool is_long = is_float(dot.data) && shape.depth() > dot_products.longest;
  if (by_lane || is_long) plan.chunk = shape.in_channels;
  const bool in_chunks = plan.chunk < shape.in_channels;
  const auto [n, y, x, k, ry, rx, c] = ConvLoops{};
  const auto [po, pi, ko, kv, lane, _, p, step, j] = TileLoops{};
  const Var slice{"slice"}, band{"band"}, chunk{"chunk"};
  Lowered lowered = lower(graph, layer, form);
  require_sum(lowered.kernel);
  Schedule s{std::move(lowered.kernel)};

  // The reduction. Where a row of taps is contiguous it is one loop, so that three channels waste no lanes.
  const bool rows_are_runs = !in_chunks && has_contiguous_taps(shape);
  if (rows_are_runs) s.fuse(rx, c, c);
  if (in_chunks) s.split(c, chunk, c, plan.chunk, Tail::refuse);
  const std::vector<Var> passes = in_chunks ? std::vector{slice, chunk} : std::vector{slice};
  const std::vector<Var> taps = rows_are_runs ? std::vector{ry, c} : std::vector{ry, rx, c};

  // The weights, in the order in which the tiles read them.
  s.split(k, slice, k, plan.slice);
  const bool shares_slices =
      plan.panel_by_panel || ceil_div(banded.rows, plan.rows) < std::min<int64_t>(sharers, shape.op.groups);
  if (sharers > 1 && shares_slices) s.bind(slice, cpu_threads);
  std::vector<Var> vectors = split_for_dot(s, isa, dot, plan.tile, k);
  s.pack("kernel", concatenated<Var>({passes, {ko}, taps, vectors}), {"weights", arena_memory, dot.weights});
  const int64_t steps = s.buffer("weights")->shape[passes.size() + taps.size()];

  // The pixels of a band form one sequence, so that tiles run on from row to row. Padding goes into a copy of the band.
  const bool in_pairs = dot.pixels > 1, are_rows_even = shape.columns % 2 == 0;
  if (in_pairs && are_rows_even) s.split(x, x, p, 2);
  if (is_one_row)
    s.split(x, band, po, plan.rows);
  else
    s.split(y, band, y, plan.rows).fuse(y, x, po);
  if (in_pairs && !are_rows_even) s.split(po, po, p, 2);
  if (in_pairs) vectors.insert(vectors.begin() + 1, p);
  // The loop that threads share goes outermost, so that each has its part of the short last band too.
  std::vector<Var> outer = concatenated<Var>({{band}, passes});
  if (sharers > 1 && shares_slices) std::swap(outer[0], outer[1]);
  s.reorder(concatenated<Var>({outer, {po, ko}, taps, vectors}));
  if (sharers > 1 && !shares_slices) s.bind(band, cpu_threads);
  s.partition(band);
  if (!touches(s.kernel().body, "data")) throw ScheduleError{"tiles", "every tap falls on padding"};
  const bool has_gaps = shape.taps_across > 1 && layer.lies_within.contains(layer.head().inputs[0]);
  if (shape.is_padded() || has_gaps || dot.data != s.buffer("data")->dtype || !is_read_as_it_is(dot, shape))
    stage_window(s, isa, outer.back(), dot.data);
  if (in_pairs) s.partition(po);
  s.split(po, po, pi, plan.tile.pixels / dot.pixels);
  s.reorder(concatenated<Var>({plan.panel_by_panel ? std::vector{ko, po} : std::vector{po, ko}, taps, {pi}, vectors}));
  const int64_t tiles = ceil_div(plan.rows * banded.columns, plan.tile.pixels);
  if (plan.panel_by_panel && tiles > 1) prefetch_next_panel(s, isa, tiles, concatenated<Var>({passes, {ko}}), taps);
  unroll_tiles(s.block_sums(dot_products).partition(slice), plan.tile, steps);

  if (by_lane) {
    vectorize_taps(s, isa, ry, dot);
    lowered.kernel = s.kernel();
    return lowered;
  }
  s.place("sum", in_chunks ? arena_memory : isa.memory);
  const std::string sums = in_chunks ? stage_in_registers(s, isa, "sum", {po, chunk}) : "sum";
  if (in_pairs) pair_sums(s.unroll({p}), isa, sums, ry);
  if (dot.span() > 1 || is_float(dot.data)) tensorize_dot(s, isa, dot, c);
  lowered.kernel = s.vectorize(lane, isa.instructions).kernel();
  return lowered;
}

}  // namespace convmill::cpu
