#include "targets/cpu/tiles.h"

#include <algorithm>

namespace convmill::cpu {
namespace {

using namespace ir;

/// Cycles for one step of a tile: two multiplications or two loads issue in a cycle, a float sum takes four, and the
/// weights come from L2.
double step_cycles(const Core& core, const Dot& dot, int64_t pixels, int64_t vectors) {
  if (pixels == 0 || vectors == 0) return 0;
  // Putting the two pixels of a pair in one register takes as long as a product.
  const int64_t groups = ceil_div(pixels, dot.pixels);
  const auto products = static_cast<double>(groups * (dot.pixels * vectors + dot.pixels - 1)),
             loads = static_cast<double>(pixels + vectors * dot.pixels);
  return std::max(
             {products * dot.cost / 2, loads / 2, 4.0, core.fetch_cycles * static_cast<double>(vectors * dot.pixels)}) +
         loads / 16;
}

/// The cost of cutting `all` into pieces of `size` and a shorter one.
double in_pieces(int64_t all, int64_t size, const std::function<double(int64_t)>& cost) {
  const int64_t whole = all / size;
  return static_cast<double>(whole) * cost(size) + cost(all % size);
}

}  // namespace

Tile best_tile(const Isa& isa, int64_t pixels, int64_t at_a_time, int64_t channels, const Dot& dot, int rank) {
  const int64_t most_vectors = dot.pixels > 1 ? isa.widest / isa.lanes : 8;
  constexpr double ragged = 1.02;  // a short last panel takes more code, and the room of a whole one
  const int64_t all_vectors = ceil_div(channels, isa.lanes);
  std::vector<Tile> tiles;
  for (int64_t vectors = 1; vectors <= std::min(all_vectors, most_vectors); ++vectors) {
    for (int64_t height = dot.pixels; height <= std::min(round_up(at_a_time, dot.pixels), isa.core.most_pixels);
         height += dot.pixels) {
      const int64_t weights = ceil_div(vectors * dot.span() * size_of(dot.weights), 4);
      const int64_t free = isa.registers - height * vectors - (height > 1 ? weights : 1) - dot.working;
      const auto row = [&](int64_t rows) {
        return in_pieces(all_vectors, vectors, [&](int64_t width) { return step_cycles(isa.core, dot, rows, width); });
      };
      const double cycles = in_pieces(pixels, at_a_time, [&](int64_t band) { return in_pieces(band, height, row); });
      if (free >= 0)
        tiles.push_back({height, vectors, free <= (is_float(dot.data) ? 1 : 0),
                         cycles * isa.core.slowness * (all_vectors % vectors == 0 ? 1 : ragged)});
    }
  }
  std::ranges::stable_sort(tiles, {}, &Tile::cycles);
  return tiles[std::min<size_t>(rank, tiles.size() - 1)];
}

std::vector<Var> split_for_dot(Schedule& schedule, const Isa& isa, const Dot& dot, const Tile& tile,
                               const Var& channels) {
  const auto [po, pi, ko, kv, lane, c, p, step, j] = TileLoops{};
  std::vector<Var> loops{kv, lane};
  if (dot.span() > 1) schedule.split(c, c, dot.depth > 1 ? j : step, dot.span(), Tail::pad);
  if (dot.steps > 1 && dot.depth > 1) schedule.split(j, step, j, dot.depth);
  if (dot.steps > 1) loops.insert(loops.begin() + 1, step);
  if (dot.depth > 1) loops.push_back(j);
  schedule.split(channels, ko, kv, tile.vectors * isa.lanes).split(kv, kv, lane, isa.widest);
  return loops;
}

std::string stage_in_registers(Schedule& schedule, const Isa& isa, const std::string& sums, const Site& site) {
  const Staged tile = schedule.stage(sums, site, {.name = "tile", .memory = isa.memory});
  schedule.unroll({tile.loops.begin(), tile.loops.end() - 1}).vectorize(tile.loops.back(), isa.instructions);
  return tile.buffer;
}

void pair_sums(Schedule& schedule, const Isa& isa, const std::string& sums, const Var& taps) {
  const Var whole{"whole"};
  schedule.split(taps, whole, taps, max_tensor_bytes);
  const Staged pairs = schedule.stage(sums, whole, {.name = "pairs", .memory = isa.pair_memory.value()});
  // The last two axes, the pixels and the lanes, change places.
  const size_t rank = pairs.loops.size();
  std::vector<AxisPart> axes;
  for (size_t axis = 0; axis < rank - 2; ++axis) axes.push_back({axis, 1, 0});
  axes.insert(axes.end(), {{rank - 1, 1, 0}, {rank - 2, 1, 2}});
  schedule.lay_out(pairs.buffer, axes)
      .unroll({pairs.loops.begin(), pairs.loops.end() - 2})
      .tensorize(pairs.loops[rank - 2], isa.instructions);
}

void tensorize_dot(Schedule& schedule, const Isa& isa, const Dot& dot, const Var& within) {
  const TileLoops loops;
  schedule.tensorize({dot.pixels > 1 ? loops.p : dot.steps > 1 ? loops.step : loops.lane, within}, isa.instructions);
}

void prefetch_next_panel(Schedule& schedule, const Isa& isa, int64_t tiles, const std::vector<Var>& panel,
                         const std::vector<Var>& steps) {
  Ref start{schedule.buffer("weights"), as_indices(panel)};
  const Shape& shape = start.buffer->shape;
  start.indices.resize(shape.size(), 0);
  Expr step = TileLoops{}.po;
  for (size_t k = 0; k < steps.size(); ++k) step = step * shape[panel.size() + k] + steps[k];
  const auto bytes_in = [&](size_t axes) { return strides_of(shape)[axes - 1] * size_of(start.buffer->dtype); };
  constexpr int64_t line = 64;
  const int64_t share = ceil_div(bytes_in(panel.size() + steps.size()), tiles);
  for (int64_t within = 0; within < share; within += line) {
    const Expr ahead = bytes_in(panel.size()) + step * share + within;
    schedule.hint(steps.back(), {&isa.prefetch(start.buffer->dtype), {View{start, {1}}, ahead}});
  }
}

/// The copy has no test for padding within a row, and as long a run as the layout allows.
void stage_window(Schedule& schedule, const Isa& isa, const Var& loop, DType dtype) {
  const Staged window = schedule.stage("data", loop, {.name = "window", .dtype = dtype});
  const Var &row = window.loops[1], &column = window.loops[2], &run = window.loops[3], lane{"window_lane"};
  schedule.partition(column).partition(run);
  if (schedule.buffer(window.buffer)->shape[3] == schedule.buffer("data")->shape[3]) schedule.fuse(column, run, run);
  // C compilers do well with the other copies as they are.
  if (dtype == DType::float32) schedule.split(run, run, lane, isa.widest).partition(run);
  schedule.guard(row);
  if (dtype == DType::float32) schedule.vectorize(lane, isa.instructions);
}

void vectorize_taps(Schedule& schedule, const Isa& isa, const Var& taps, const Dot& dot) {
  const Var lane = TileLoops{}.lane;
  if (schedule.buffer("sum")->dtype == DType::int64) throw ScheduleError{"tiles", "its sums may not fit in 32 bits"};
  stage_in_registers(schedule, isa, "sum", taps);
  if (dot.span() > 1)
    tensorize_dot(schedule, isa, dot, taps);
  else
    schedule.vectorize({lane, taps}, isa.instructions);
}

void unroll_tiles(Schedule& schedule, const Tile& tile, int64_t steps) {
  const auto [po, pi, ko, kv, lane, c, p, step, j] = TileLoops{};
  const Var twice{"twice"};
  if (steps % 2 == 0 && !tile.fills_registers) schedule.split(c, c, twice, 2).unroll({twice});
  schedule.partition(po).partition(ko).partition(kv).unroll({pi, kv});
}

}  // namespace convmill::cpu
