#include "targets/cortex_m/conv_plan.h"

#include <cmath>

#include "lower/nibbles.h"
#include "targets/cortex_m/kernels/scale.h"
#include "targets/cortex_m/layer_schedule.h"

namespace convmill::cortex_m {
namespace {

using Preload = ConvPlan::Preload;

class ConvPlanner {
 public:
  ConvPlanner(const Machine& machine, const Engine& engine, const graph::Graph& graph, const graph::Layer& layer)
      : machine_{machine},
        engine_{engine},
        shape_{ConvShape::of(graph, layer.head())},
        data_{graph.type(layer.head().inputs[0]).dtype},
        kept_bytes_{kept_bytes(graph, layer)},
        most_bytes_{layer.bands > 1 ? machine.scratch_bytes() : machine.most_scratch_bytes()} {}

  ConvPlan best() {
    for (const bool goes_down : {false, true}) {
      const ConvPlan lines = in_lines(goes_down);
      for (int64_t blocks = 1; blocks == 1 || blocks * Scale::group < 2 * shape_.out_channels; blocks += 1 + blocks / 3)
        try_block(lines, std::min(shape_.out_channels, round_up(ceil_div(shape_.out_channels, blocks), Scale::group)));
      // A deep tile of the DSP cores fills the scratch by itself.
      if (engine_.isa == Isa::dsp && lines.along.length() > 1)
        try_block(lines, std::min<int64_t>(shape_.out_channels, 4));
      for (const int64_t block : {4, 2})
        if (engine_.has_nibbles && table_bytes(lines, 2 * block) > most_bytes_ && block < shape_.out_channels)
          try_block(lines, block);
    }
    return best_;
  }

 private:
  ConvPlan in_lines(bool goes_down) const {
    const Axis rows{shape_.op.rows, shape_.rows, shape_.taps_down},
        columns{shape_.op.columns, shape_.columns, shape_.taps_across};
    ConvPlan plan{.goes_down = goes_down, .along = goes_down ? rows : columns, .other = goes_down ? columns : rows};
    const int64_t taps = rows.taps * columns.taps;
    if (!goes_down && taps == 1 && !shape_.is_padded() &&
        shape_.rows * shape_.columns == shape_.in_rows * shape_.in_columns) {
      plan.is_one_line = true;
      plan.along = {{}, shape_.batch * shape_.rows * shape_.columns, 1};
      plan.other = {{}, 1, 1};
    }
    const bool has_whole_rows = columns.taps == 1 || (columns.slide.dilation == 1 && shape_.op.groups == 1);
    plan.has_whole_columns = goes_down && has_whole_rows && !columns.slide.pads();
    plan.column = plan.other.taps * shape_.in_channels;
    const bool is_one_run =
        has_whole_rows &&
        (rows.taps == 1 || (rows.slide.dilation == 1 && shape_.op.groups == 1 && columns.taps == shape_.in_columns));
    plan.is_in_place = is_one_run && !shape_.is_padded() && engine_.dtype == data_ && engine_.isa != Isa::dsp &&
                       engine_.padded(shape_.depth()) == shape_.depth();
    if (plan.along.step() * plan.column % engine_.alignment() != 0) ++plan.column;
    plan.depth = engine_.padded((plan.along.taps - 1) * plan.column + plan.other.taps * shape_.in_channels);
    constexpr int64_t most_runs = 11;
    const int64_t pitch = plan.along.step() * plan.column, runs = plan.depth / pitch;
    if (engine_.isa == Isa::dsp && plan.along.length() > 1 && runs * pitch == plan.depth && runs <= most_runs &&
        pitch % 2 == 0)
      plan.runs = runs;
    std::tie(plan.tile_pixels, plan.tile_channels) = tile_for(plan);
    return plan;
  }

  /// With Helium, 3 pixels by 2 channels need 5 loads for 6 multiplications, so the loads hide behind those. With
  /// SMLAD, only paired weights leave registers for 8 sums.
  std::pair<int64_t, int64_t> tile_for(const ConvPlan& plan) const {
    if (engine_.isa == Isa::thumb) return {1, 8};
    if (plan.along.length() == 1) return {1, engine_.isa == Isa::helium ? 4 : engine_.is_paired ? 8 : 6};
    const bool is_wide = engine_.is_paired && smlad_cycles(plan, 2, 4) < smlad_cycles(plan, 3, 2);
    return is_wide ? std::pair{2, 4} : std::pair{3, 2};
  }

  /// For one filter on a line. A load takes a cycle and a quarter, and a word of weights is extended once.
  static double smlad_cycles(const ConvPlan& plan, int64_t most_pixels, int64_t channels) {
    const auto of_tile = [&](int64_t pixels) {
      const int64_t words = plan.runs * channels / 2, loads = pixels + plan.runs - 1 + words;
      const int64_t quarters = 4 * (plan.runs * pixels * channels + words) + 5 * loads;
      return pixels == 0 ? 0 : quarters * plan.depth / plan.runs / 8 + 4 * channels * (pixels + 1) + 10;
    };
    const int64_t length = plan.along.length();
    const int64_t cycles = length / most_pixels * of_tile(most_pixels) + of_tile(length % most_pixels);
    return static_cast<double>(cycles) / static_cast<double>(channels);
  }

  void try_block(ConvPlan plan, int64_t block) {
    plan.block = block;
    for (const Preload preload : {Preload::never, Preload::once, Preload::each_piece}) {
      if (preload == Preload::never ? engine_.has_nibbles : !engine_.has_nibbles && machine_.aim != Optimize::speed)
        continue;
      if (preload == Preload::once && shape_.op.groups > 1) continue;
      // Long pieces are for tables that cannot stay in RAM. They save too little else.
      const bool is_large = 2 * table_bytes(plan, shape_.op.groups * shape_.out_channels) > most_bytes_;
      if (preload == Preload::each_piece && !is_large && shape_.op.groups == 1 && !engine_.has_nibbles) continue;
      plan.preload = preload;
      const int64_t least = machine_.scratch_bytes() + (preload == Preload::once ? table_bytes(plan, block) : 0);
      for (int64_t limit = least; limit <= (preload == Preload::each_piece ? most_bytes_ : least); limit *= 2) {
        plan.piece = largest_piece(plan.along.length(), plan.tile_pixels, std::min(limit, most_bytes_),
                                   [&](int64_t piece) { return scratch_bytes(plan, piece); });
        plan.cycles = cycles(plan);
        // RAM has its price too: 10 KB must save 1%, and what is beyond the limit far more.
        const auto bytes = static_cast<double>(scratch_bytes(plan, plan.piece));
        const double beyond = std::max(bytes / static_cast<double>(most_bytes_) - 1, 0.0);
        const double cost = plan.cycles * (1 + bytes / 1e6 + beyond);
        if (cost < least_cost_) std::tie(least_cost_, best_) = std::pair{cost, plan};
      }
    }
  }

  int64_t table_bytes(const ConvPlan& plan, int64_t filters) const {
    return filters * (plan.depth * (engine_.offset ? 1 : 2) + 12);
  }

  int64_t scratch_bytes(const ConvPlan& plan, int64_t piece) const {
    return (plan.is_in_place ? 0 : size_of(engine_.dtype) * plan.along.inputs(piece) * plan.column) +
           piece * plan.block * (engine_.sum_bytes + kept_bytes_) +
           (plan.preload != Preload::never ? table_bytes(plan, plan.block) : 0);
  }

  /// For so many columns.
  double staging_cycles(const ConvPlan& plan, int64_t columns) const {
    const int64_t calls = plan.has_whole_columns ? 1 : plan.other.taps,
                  run = plan.other.taps / calls * shape_.in_channels;
    const int64_t bytes = run * size_of(data_);
    const bool widens = size_of(engine_.dtype) > size_of(data_);
    const int64_t each = machine_.isa == Isa::thumb                   ? 2 * run
                         : widens                                     ? run / 4 * 6 + run % 4 * 3
                         : machine_.isa == Isa::helium && bytes >= 16 ? 4 * ceil_div(bytes, 16)
                                                                      : 2 * (bytes / 4 + (bytes % 4 + 1) / 2);
    return plan.is_in_place ? 0 : static_cast<double>(calls) * (Machine::call + static_cast<double>(columns * each));
  }

  double cycles(const ConvPlan& plan) const {
    const auto real = [](int64_t count) { return static_cast<double>(count); };
    const int64_t length = plan.along.length(), tile = plan.tile_pixels, filters = shape_.out_channels;
    const double lines =
        real((plan.is_one_line ? 1 : shape_.batch) * plan.other.outputs * plan.along.outputs * shape_.op.groups) /
        real(length);
    const double pieces = lines * real(ceil_div(length, plan.piece)), blocks = real(ceil_div(filters, plan.block));
    const double tiles = lines * real(ceil_div(length, tile));
    // A short tile loads as many weights as a whole one, and each block's first tile starts the loops afresh.
    const double each_line = engine_.isa == Isa::helium
                                 ? real(2 * ceil_div(plan.depth, engine_.lanes(plan.depth)) + 3) *
                                       (real(length) + (length % tile > 0 ? 0.4 : 0))
                             : engine_.isa == Isa::dsp ? smlad_cycles(plan, tile, plan.tile_channels)
                                                       : (3.4 * real(plan.depth) + 30) * real(length);
    double cycles = (each_line + real(5 * kept_bytes_ * length)) * lines * real(filters) + 12 * tiles * blocks;
    const double kernels =
        1 + (engine_.sum_bytes > 0 ? 1 : 0) + (length % tile > 0 ? lines / pieces : 0) + real(kept_bytes_);
    cycles += pieces * blocks * kernels * Machine::call;
    cycles +=
        pieces * (plan.preload == Preload::once ? blocks : 1) * staging_cycles(plan, plan.along.inputs(plan.piece));

    // Each micro-kernel takes most of the cache of code from the one before.
    constexpr double lines_of_code = 40;
    const double table = real(table_bytes(plan, filters)) / 16;
    const double copies = plan.preload == Preload::once ? 1 : plan.preload == Preload::each_piece ? pieces : 0;
    const double stored = engine_.has_nibbles ? table / 2 : table;
    const double fetched = stored * (copies > 0 ? copies : tiles) + pieces * blocks * kernels * lines_of_code;
    return cycles + copies * (table * machine_.line_copy(engine_.has_nibbles) + 2 * blocks * Machine::call) +
           fetched * Machine::line_fetch;
  }

  const Machine& machine_;
  const Engine& engine_;
  ConvShape shape_;
  DType data_;
  int64_t kept_bytes_, most_bytes_;
  ConvPlan best_;
  double least_cost_ = INFINITY;
};

}  // namespace

Engine Engine::of(Isa isa, DType data, ir::Interval weights) {
  std::optional<int64_t> offset;
  if (weights.high - weights.low < 256)
    offset = ir::Interval::of(DType::int8).contains(weights) ? 0 : weights.low + 128;
  if (isa == Isa::thumb && !offset) throw ir::ScheduleError{"conv", "its weights span more than 8 bits"};
  Engine engine{.isa = isa, .dtype = data, .offset = offset, .has_nibbles = fit_nibbles(weights)};
  if (isa == Isa::dsp || !offset) {
    engine.isa = Isa::dsp;
    engine.dtype = DType::int16;
    engine.is_paired = size_of(data) == 1 && ir::Interval{-127, 127}.contains(weights);
    engine.sum_bytes = 0;
  } else if (isa == Isa::helium && data == DType::uint8 && offset == 0) {
    engine.dtype = DType::int8;
    engine.origin = 128;
  }
  return engine;
}

ConvPlan ConvPlan::best(const Machine& machine, const Engine& engine, const graph::Graph& graph,
                        const graph::Layer& layer) {
  return ConvPlanner{machine, engine, graph, layer}.best();
}

}  // namespace convmill::cortex_m
