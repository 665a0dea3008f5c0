#include "targets/cuda/tiles.h"

#include <algorithm>

namespace convmill::cuda {
namespace {

// In clocks of one multiprocessor. These are estimates from published figures; no card has calibrated them.
constexpr double shared_bytes_per_clock = 128, cache_bytes_per_clock = 32, lone_cache_bytes_per_clock = 56,
                 stored_bytes_per_clock = 16, load_latency = 700, step_overhead = 40, launch_clocks = 3500;

double clocks(const Gpu& gpu, const Product& product, const Tile& tile) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const int64_t groups = product.shape.op.groups, rows = tile.rows / tile.cluster;
  const int64_t count = ceil_div(product.rows(), tile.rows) * groups * ceil_div(product.columns(), tile.columns) *
                        tile.parts * tile.cluster;
  const int64_t each = ceil_div(count, gpu.multiprocessors), together = std::min(each, tile.resident);
  const int64_t steps = product.steps(tile.step_bytes, tile.tap_by_tap) / tile.parts;

  // A step takes as long as the busiest of the tensor cores, shared memory and the second-level cache.
  const double arithmetic = real(rows * tile.columns * tile.step_bytes) / real(2 * gpu.products_per_clock);
  const int64_t rereads = tile.tap_by_tap
                              ? rows + ceil_div(rows, gpu.generation == 90 ? 64 : 128) * tile.columns / tile.cluster
                              : rows * tile.teams_across + tile.columns * tile.teams_down;
  const double shared = real(rereads * tile.step_bytes + tile.stage_bytes()) / shared_bytes_per_clock;
  const double crowding = real(std::min(count, gpu.multiprocessors)) / real(gpu.multiprocessors);
  const double cache =
      real(tile.stage_bytes()) / std::min(lone_cache_bytes_per_clock, cache_bytes_per_clock / crowding);
  const int held = gpu.generation == 90 && tile.tap_by_tap ? 2 : 1;  // wgmma frees a stage one step late
  const double latency = load_latency / real(std::max(tile.stages - held, 1) * together);
  const double summing =
      real(steps) * (std::max({arithmetic, shared, cache, latency}) + step_overhead / real(together));

  // Blocks that share a multiprocessor, and Blackwell's two accumulators, store one tile while they sum another.
  const int64_t stored_size = size_of(tile.parts > 1 ? product.sum : product.out);
  const double storing = real(rows * std::min(tile.columns, product.columns()) * stored_size) / stored_bytes_per_clock *
                         std::max(crowding, 0.3);
  const bool overlaps = together > 1 || (gpu.generation == 100 && tile.tap_by_tap);
  const double hidden = overlaps ? std::min(summing, storing) * real(each - 1) : 0;
  const double partial_bytes = real(tile.parts * product.rows() * groups * product.columns() * stored_size);
  const double adding =
      tile.parts > 1 ? launch_clocks + partial_bytes / cache_bytes_per_clock / real(gpu.multiprocessors) : 0;
  return real(each) * (summing + storing) - hidden + adding;
}

}  // namespace

Product::Product(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer)
    : shape{ConvShape::of(graph, layer.head())},
      data{graph.type(layer.head().inputs[0]).dtype},
      weights{is_float(data) ? data : DType::int8},
      sum{is_float(data) ? DType::float32 : DType::int32},
      out{graph.type(layer.output()).dtype} {
  const auto refuse = [](std::string_view reason) { throw ir::ScheduleError{"product", "{}", reason}; };
  if (data == DType::int16) refuse("tensor cores have no 16-bit integers");
  if (data == DType::float32 && (gpu.generation < 80 || gpu.options.precision == Precision::float32))
    refuse("tensor cores have no float32; try --precision float16");
  if (data == DType::uint8 && gpu.generation < 80) refuse("wmma cannot multiply unsigned data by signed weights");
  if (graph.type(layer.head().inputs[0]).zero_point() != 0 && !has_constant_weights(graph, layer.head()))
    refuse("the data has a zero point, and the filter is not constant");
}

int64_t Product::steps(int64_t step_bytes, bool tap_by_tap) const {
  return tap_by_tap ? shape.taps_down * shape.taps_across * ceil_div(shape.in_channels, elements_in(step_bytes))
                    : ceil_div(shape.depth(), elements_in(step_bytes));
}

Tile choose_tile(const Gpu& gpu, const Product& product, const std::vector<Tile>& candidates) {
  // Tensor cores round their sums towards zero. So many products lose about a tenth of what tf32 and float16 may.
  constexpr int64_t longest_part = 1 << 15;
  const int64_t least_parts = is_float(product.sum) ? ceil_div(product.shape.depth(), longest_part) : 1;
  const int64_t most_parts = std::max<int64_t>(32, 4 * least_parts);
  std::multimap<double, Tile> by_clocks;
  for (Tile tile : candidates) {
    const int64_t steps = product.steps(tile.step_bytes, tile.tap_by_tap);
    std::multimap<double, Tile> splits;
    for (tile.parts = least_parts; tile.parts <= most_parts; ++tile.parts)
      if (steps % tile.parts == 0) splits.emplace(clocks(gpu, product, tile), tile);
    if (!splits.empty()) by_clocks.insert(*splits.begin());
  }
  if (by_clocks.empty()) throw ir::ScheduleError{"product", "its sums are too long, and have no equal parts"};
  return std::next(by_clocks.begin(), gpu.options.tile % std::ssize(by_clocks))->second;
}

}  // namespace convmill::cuda
