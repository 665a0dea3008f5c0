#include "targets/x86/amx.h"

#include <algorithm>
#include <functional>

#include "lower/implicit_gemm.h"
#include "targets/cpu/schedules.h"
#include "targets/cpu/strategies.h"

namespace convmill::x86 {
namespace {

using cpu::Choice;

/// The choices of `tune` that keep the tiles: one for each Choice::Change. The vectors' own follow them.
constexpr int tile_choices = 4;

/// Modelled cycles for one output pixel. They are the same for a band of a layer as for the whole, so that floats round
/// alike in a chain and on threads.
double cycles_on_tiles(const GemmShape& gemm) {
  // A product of 16 pixels issues every 16 cycles, and whole layers keep the unit about two thirds busy.
  constexpr double product_cycles = 1.5, copy_cycles = 2, split_cycles = 12, store_cycles = 2;
  const auto vectors = static_cast<double>(ceil_div(gemm.out_channels, GemmShape::tile_rows));
  const auto products = static_cast<double>(gemm.steps() * (gemm.parts > 1 ? 3 : 1));
  const double with_halo =
      gemm.down.taps > 1 ? static_cast<double>(gemm.pitch()) / static_cast<double>(gemm.across.outputs) : 1;
  return with_halo * (vectors * (products * product_cycles + store_cycles) +
                      static_cast<double>(gemm.planes()) * (gemm.parts > 1 ? split_cycles : copy_cycles));
}

bool are_tiles_quicker(const cpu::Isa& isa, const graph::Graph& graph, const graph::Layer& layer) {
  constexpr double products_per_cycle = 1.7;  // of the two that can issue
  const ConvShape shape = ConvShape::of(graph, layer.head());
  const GemmShape gemm = GemmShape::of(graph, layer.head());
  const int64_t pixels = shape.batch * shape.rows * shape.columns * layer.bands;
  // Each image of a batch has tiles of its own, unless the layer is pointwise.
  const int64_t in_tiles = round_up(pixels / gemm.input[0], GemmShape::side) * gemm.input[0];
  const double tiles = cycles_on_tiles(gemm) * static_cast<double>(in_tiles);
  const int64_t products =
      pixels * ceil_div(shape.depth(), is_float(gemm.operands) ? 1 : 4) * ceil_div(shape.out_channels, isa.lanes);
  if (tiles >= static_cast<double>(products) / products_per_cycle) return false;
  if (gemm.parts == 1 || !has_winograd_shape(shape)) return true;
  const cpu::Dot& dot = isa.dot_of(DType::float32);
  const auto winograd = cpu::plan_winograd(isa, shape, dot, dot, 1, {2, 4});
  return !winograd || cpu::with_weights(isa.core, tiles, gemm.weight_bytes()) < winograd->cycles;
}

/// The rows of a band whose planes stay in L2 beside the weights, in a multiple of so many bands.
int64_t band_rows(const cpu::Core& core, const GemmShape& gemm, int bands, Choice choice) {
  const int64_t budget = core.l2_bytes * 3 / 5,
                per_row = gemm.pitch() * gemm.planes() * gemm.parts * GemmShape::row_bytes;
  int64_t most = std::max(budget / per_row - gemm.down.halo(), gemm.down.halo() + 1);
  if (choice.change == Choice::Change::longer) most *= 2;
  if (choice.change == Choice::Change::shorter) most = ceil_div(most, 4);
  const int64_t rows = ceil_div(gemm.down.outputs, round_up(ceil_div(gemm.down.outputs, most), bands));
  return gemm.pitch() == 1 ? round_up(rows, GemmShape::side) : rows;
}

Lowered schedule_tiles(const cpu::Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const cpu::Isa& isa = machine.isa;
  if (!are_tiles_quicker(isa, graph, layer)) throw ir::ScheduleError{"amx", "vectors are quicker"};
  const GemmShape gemm = GemmShape::of(graph, layer.head());
  const int sharers = cpu::is_worth_sharing(ConvShape::of(graph, layer.head()).macs()) ? machine.threads : 1;
  const bool has_large_weights = gemm.weight_bytes() > isa.core.l2_bytes;
  const bool shares_channels = has_large_weights && gemm.out_channels % (sharers * GemmShape::side) == 0;
  const GemmForm form{.rows = band_rows(isa.core, gemm, shares_channels ? 1 : sharers, machine.choice),
                      .slice = gemm.out_channels / (shares_channels ? sharers : 1),
                      .short_scaling = isa.scaling};
  Lowered lowered = lower_implicit_gemm(graph, layer, form);
  ir::Schedule s{std::move(lowered.kernel)};
  const GemmLoops g;
  const ir::Var lane{"lane"};

  // Large weights go by once, a panel at a time. Small ones stay in L2, and a tile of pixels in L1.
  const bool is_panel_by_panel = has_large_weights != (machine.choice.change == Choice::Change::other_way);
  if (!is_panel_by_panel) s.reorder({g.po, g.ko});
  if (sharers > 1) s.bind(shares_channels ? g.slice : g.band, cpu_threads);
  if (is_panel_by_panel)
    cpu::prefetch_next_panel(s, isa, ceil_div(gemm.positions(form.rows), GemmShape::side), {g.slice, g.ko},
                             {g.ry, g.rx, g.block});
  s.partition(g.ko).place("sum", tile_memory);
  for (const ir::Var& loop : {g.element, g.cleared, g.pi, g.stored}) s.tensorize(loop, amx_instructions());
  s.split(g.k, g.k, lane, isa.lanes).partition(g.k).unroll({g.k}).vectorize(lane, isa.instructions);
  lowered.kernel = s.kernel();
  configure_tiles(lowered.kernel);
  return lowered;
}

}  // namespace

Target amx_target(const cpu::Isa& isa, const TargetOptions& options) {
  const bool tries_tiles = options.tile < tile_choices;
  TargetOptions for_vectors = options;
  if (!tries_tiles) for_vectors.tile -= tile_choices;
  Target target = cpu::vector_target(isa, for_vectors);
  target.choices += tile_choices;
  // The planes take scratch, and the weights are filled up to whole tiles.
  if (!tries_tiles || options.optimize != Optimize::speed) return target;
  const auto suits = [splits = options.precision != Precision::float32](const graph::Graph& graph,
                                                                        const graph::Layer& layer) {
    return is_conv(graph, layer) && (splits || graph.type(layer.head().inputs[0]).dtype != DType::float32) &&
           suits_implicit_gemm(graph, layer.head());
  };
  const cpu::Machine machine{.isa = isa, .threads = options.threads, .choice = Choice::numbered(options.tile)};
  target.strategies.insert(target.strategies.begin(), {"amx", suits, std::bind_front(schedule_tiles, machine)});
  return target;
}

}  // namespace convmill::x86
