#include "targets/cpu/conv_plan.h"

#include <algorithm>
#include <cmath>

namespace convmill::cpu {
namespace {

/// The input that `rows` rows of output read, for one channel.
int64_t window_elements(const ConvShape& shape, int64_t rows) {
  return ((rows - 1) * shape.op.rows.stride + shape.op.rows.span(shape.taps_down)) *
         ((shape.columns - 1) * shape.op.columns.stride + shape.op.columns.span(shape.taps_across));
}

/// The most channels, in whole cache lines and dividing them all, whose panel of weights stays in L1.
int64_t choose_chunk(const Core& core, const ConvShape& shape, int64_t panel_width, int64_t element_bytes) {
  const int64_t line = 64 / element_bytes,
                per_channel = shape.taps_down * shape.taps_across * panel_width * element_bytes;
  for (int64_t chunk = std::max<int64_t>(core.l1_bytes / per_channel / line, 1) * line; chunk > 0; chunk -= line)
    if (shape.in_channels % chunk == 0 && chunk < shape.in_channels) return chunk;
  return shape.in_channels;
}

/// The most rows of output that read no more than so many pixels. It may be less than one.
int64_t rows_within(const ConvShape& shape, int64_t pixels) {
  const int64_t first = window_elements(shape, 1);
  return (pixels - first) / (window_elements(shape, 2) - first) + 1;
}

/// The most rows whose input fits the budget, but enough that the rows shared by two bands are a small part of each.
int64_t most_rows(const ConvShape& shape, int64_t element_bytes, int64_t budget) {
  const int64_t least = std::max<int64_t>(4, shape.op.rows.span(shape.taps_down) / shape.op.rows.stride);
  return std::min(std::max(rows_within(shape, budget / shape.in_channels / element_bytes), least), shape.rows);
}

/// How many steps of the dot a sum of so many products takes.
int64_t steps_of(const Dot& dot, int64_t products) { return ceil_div(products, dot.span()) * dot.steps; }

WinogradPlan winograd_blocks(const Isa& isa, const ConvShape& shape, const Dot& dot, int64_t side, int threads,
                             Choice choice = {}) {
  WinogradForm form{side, 0, shape.out_channels, isa.scaling};
  const int64_t tiles = form.tiles(shape), in_bytes = form.points() * shape.in_channels * size_of(dot.data);
  const bool large_weights = in_bytes * shape.out_channels > isa.core.l2_bytes;
  // A block stays in L2 if it can, but weights that do not must be used often enough to hide fetching them.
  constexpr int64_t tile_height = 6;
  const int64_t fitting = isa.core.l2_bytes / (in_bytes + form.points() * shape.out_channels * 4);
  int64_t blocks = ceil_div(tiles, std::max(fitting, large_weights ? 3 * tile_height : tile_height));
  if (choice.change == Choice::Change::shorter) blocks *= 2;
  if (blocks == 1 && large_weights && shape.out_channels % (threads * isa.lanes) == 0)
    form.slice /= threads;
  else
    blocks = round_up(blocks, threads);
  form.block = std::min(round_up(ceil_div(tiles, blocks), tile_height), tiles);
  // Whole register tiles matter less than an equal share for each thread.
  if (blocks > 1 && ceil_div(tiles, form.block) % threads != 0) form.block = ceil_div(tiles, blocks);
  return {form, best_tile(isa, tiles, form.block, form.slice, dot, choice.rank)};
}

double winograd_cycles(const Isa& isa, const ConvShape& shape, const Dot& dot, const WinogradPlan& plan) {
  // For each point of a tile and each vector of channels, going in and coming out.
  const int64_t in_cycles = is_float(dot.data) ? 4 : 6, out_cycles = 4;
  const int64_t points = plan.form.points(), in_bytes = shape.in_channels * size_of(dot.data);
  const int64_t transforms =
      plan.form.tiles(shape) * points *
      (ceil_div(shape.in_channels, isa.lanes) * in_cycles + ceil_div(shape.out_channels, isa.lanes) * out_cycles);
  const double products = plan.tile.cycles * static_cast<double>(points * steps_of(dot, shape.in_channels));
  return with_weights(isa.core, products, points * in_bytes * shape.out_channels) + static_cast<double>(transforms);
}

/// A band ends in a short tile and goes through all the weights. Only a lack of RAM puts a layer in bands if it could
/// use Winograd or has weights beyond L2: it would be slower, and round otherwise than it does whole, on threads.
double cycles_lost_in_bands(const Core& core, const graph::Graph& graph, const graph::Layer& layer, int64_t rows) {
  constexpr int64_t per_call = 60, macs_per_cycle = 16, idle_pixels = 1, bytes_per_cycle = 64;
  constexpr int64_t beyond_any_saving = int64_t{1} << 36;
  const int64_t bands = result_rows(graph, layer) / rows;
  int64_t each = per_call;
  if (graph::is_any<graph::Transpose>(layer.head().op))
    each += 20 * graph.type(layer.head().inputs[0]).shape[makes_planes(layer) ? 3 : 1];
  if (graph::is_any<graph::Conv2d>(layer.head().op)) {
    const ConvShape shape = ConvShape::of(graph, layer.head());
    const int64_t weights = shape.macs() / (shape.rows * shape.columns);
    each += weights * idle_pixels / macs_per_cycle + weights * 4 / bytes_per_cycle;
    if (has_winograd_shape(shape) || weights * 4 > core.l2_bytes) each += beyond_any_saving / bands;
  }
  return static_cast<double>(each * bands);
}

}  // namespace

double with_weights(const Core& core, double cycles, int64_t weight_bytes) {
  constexpr double bytes_per_cycle = 6, unhidden = 0.25;
  const double fetching = weight_bytes > 4 * core.l2_bytes ? static_cast<double>(weight_bytes) / bytes_per_cycle : 0;
  return std::max(cycles, fetching) + unhidden * std::min(cycles, fetching);
}

ConvPlan plan_conv(const Isa& isa, const ConvShape& shape, const Dot& dot, int threads, Choice choice) {
  const Core& core = isa.core;
  constexpr int64_t small_plane = 200;
  const int64_t bytes = size_of(dot.data), pixels = shape.rows * shape.columns;
  const auto tile_for = [&](int64_t rows) {
    return best_tile(isa, pixels, rows * shape.columns, shape.out_channels, dot);
  };
  ConvPlan plan{tile_for(shape.rows), shape.depth() * shape.out_channels * bytes > core.l2_bytes, shape.rows,
                shape.in_channels, shape.out_channels};

  // A small plane is one band, so that large weights come from memory once; its input then goes a chunk at a time.
  // That pays if the input needs a copy, or if a panel and the next would crowd it out of L2.
  const int64_t panel_width = plan.tile.vectors * isa.lanes;
  const bool is_crowded = pixels > plan.tile.pixels && 2 * shape.depth() * panel_width * bytes >= core.l2_bytes;
  if (plan.panel_by_panel && shape.op.groups == 1 && (shape.is_padded() || is_crowded) && pixels <= small_plane)
    plan.chunk = choose_chunk(core, shape, panel_width, bytes);
  if (plan.chunk == shape.in_channels) {
    const int64_t least_bands =
        std::max(shape.is_padded() ? 2 : 1, plan.panel_by_panel ? 1 : threads);  // never a padded copy of it all
    const int64_t most = std::min(most_rows(shape, bytes, plan.panel_by_panel ? core.l2_bytes : core.l1_bytes),
                                  ceil_div(shape.rows, least_bands));
    double least = INFINITY;
    for (int64_t rows = most; rows >= ceil_div(most, 2) && rows > most - 16; --rows) {
      const Tile tile = tile_for(rows);
      const int64_t bands = ceil_div(shape.rows, rows);
      const double idle = plan.panel_by_panel ? 1
                                              : static_cast<double>(ceil_div(bands, threads) * threads * rows) /
                                                    static_cast<double>(shape.rows);
      const double cycles =
          tile.cycles * (threads > 1 ? idle : 1) * (shape.rows % rows == 0 ? 1 : 1.01);  // less code is worth a little
      if (cycles >= least * 0.999) continue;
      least = cycles;
      plan.rows = rows;
    }
    if (choice.change == Choice::Change::other_way) plan.panel_by_panel = !plan.panel_by_panel;
    if (choice.change == Choice::Change::longer) plan.rows = std::min(2 * plan.rows, shape.rows);
    if (choice.change == Choice::Change::shorter) plan.rows = ceil_div(plan.rows, 2);
  }
  if (plan.panel_by_panel && shape.op.groups == 1)
    plan.slice = std::min(round_up(ceil_div(shape.out_channels, threads), isa.widest), shape.out_channels);
  plan.tile = best_tile(isa, pixels, plan.rows * shape.columns, plan.slice, dot, choice.rank);
  return plan;
}

int64_t depthwise_band(const Core& core, const ConvShape& shape, int threads) {
  // The copies for neighbouring vectors of channels read the same cache lines.
  const int64_t fitting = rows_within(shape, core.l1_bytes / std::min<int64_t>(shape.op.groups, 64));
  const int64_t least = std::max<int64_t>(shape.op.rows.span(shape.taps_down) / shape.op.rows.stride, 1);
  return ceil_div(shape.rows, round_up(ceil_div(shape.rows, std::max(fitting, least)), threads));
}

std::optional<WinogradPlan> plan_winograd(const Isa& isa, const ConvShape& shape, const Dot& dot, const Dot& direct_dot,
                                          int threads, const std::vector<int64_t>& sides, Choice choice) {
  // Beside bytes, transformed weights are up to eight times as large, not four.
  const double worth_the_weights = direct_dot.data == dot.data ? 0.9 : 0.8;
  const int64_t steps = 9 * steps_of(direct_dot, shape.in_channels);
  const double direct = plan_conv(isa, shape, direct_dot, 1).tile.cycles * static_cast<double>(shape.batch * steps);
  double least =
      with_weights(isa.core, direct, shape.depth() * shape.out_channels * size_of(direct_dot.data)) * worth_the_weights;
  // The choice ignores the threads, since their number must not change how floats are rounded.
  int64_t best = 0;
  for (const int64_t side : sides) {
    const double cycles = winograd_cycles(isa, shape, dot, winograd_blocks(isa, shape, dot, side, 1));
    if (cycles >= least) continue;
    least = cycles;
    best = side;
  }
  if (choice.change == Choice::Change::other_way && !sides.empty())
    best = best == sides.front() ? sides.back() : sides.front();
  if (best == 0 || choice.change == Choice::Change::longer) return {};
  WinogradPlan plan = winograd_blocks(isa, shape, dot, best, threads, choice);
  plan.cycles = least;
  return plan;
}

graph::ChainCosts chain_costs(const Core& core, int threads) {
  // As a tensor outgrows L2, more and more of it goes out to L3 and comes back.
  const auto saving = [l2 = static_cast<double>(core.l2_bytes)](int64_t bytes) {
    constexpr double cycles_per_byte = 0.25;
    const double fitting = l2 / 2, outgrown = 8 * l2;
    const auto size = static_cast<double>(bytes);
    return cycles_per_byte * size * std::clamp((size - fitting) / outgrown, 0.0, 1.0);
  };
  graph::ChainCosts costs{std::bind_front(cycles_lost_in_bands, core), 1.0 / 12};
  if (threads == 1) costs.saving = saving;  // threads gain more by sharing whole layers
  return costs;
}

}  // namespace convmill::cpu
