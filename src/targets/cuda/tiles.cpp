#include "targets/cuda/tiles.h"

#include <algorithm>
#include <numeric>

#include "targets/cuda/epilogue.h"

namespace convmill::cuda {
namespace {

// For one multiprocessor, in its clocks. No card has calibrated these estimates.
/// 32 banks of 4 bytes; most of the 64 bytes of its port to the second-level cache; its share of an H100's 3.35 TB/s.
constexpr double shared_bytes_per_clock = 128, lone_cache_bytes_per_clock = 56, stored_bytes_per_clock = 16;
/// From a load's issue to the end of the wait for it; a step's barriers; the second kernel of split-K.
constexpr double load_latency = 700, step_overhead = 40, launch_clocks = 3500;
/// A cluster's barriers; each step's wait for one more block that shares its stages; split-K's exchange in a cluster.
constexpr double cluster_clocks = 200, sharing_clocks = 3, adding_clocks = 1200;

int64_t block_count(const Product& product, const Tile& tile) {
  return ceil_div(product.rows(), tile.all_rows()) * product.shape.op.groups *
         ceil_div(product.columns(), tile.all_columns()) * tile.blocks_down * tile.blocks_across * tile.split_k;
}

/// A cluster lies within one group of 16 or 18 multiprocessors, so large ones leave some unused.
int64_t usable_multiprocessors(const Gpu& gpu, const Tile& tile) {
  return tile.cluster() <= 2 ? gpu.multiprocessors : gpu.multiprocessors * 15 / 16 / tile.cluster() * tile.cluster();
}

double clocks(const Gpu& gpu, const Product& product, const Tile& tile) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const int64_t count = block_count(product, tile), usable = usable_multiprocessors(gpu, tile);
  const int64_t each = ceil_div(count, usable), together = std::min(each, tile.resident);
  const int64_t steps = product.steps(tile.step_bytes, tile.uses_tma) / tile.split_k;

  // A step takes as long as the busiest of the tensor cores, shared memory and the second-level cache.
  const double arithmetic = real(tile.rows * tile.columns * tile.step_bytes) / real(2 * gpu.products_per_clock);
  const int64_t rereads = !tile.uses_tma         ? tile.rows * tile.warps_across + tile.columns * tile.warps_down
                          : gpu.generation == 90 ? tile.rows + tile.rows / 64 * tile.columns
                                                 : tile.stage_bytes() / tile.step_bytes;
  const double shared = real(rereads * tile.step_bytes + tile.stage_bytes()) / shared_bytes_per_clock;
  const double crowding = real(std::min(count, usable)) / real(gpu.multiprocessors);
  const double cache_bytes_per_clock = gpu.generation >= 90 ? 24 : 32;
  const double fetched =
      real((tile.all_rows() + tile.all_columns()) * tile.step_bytes) / real(tile.blocks_down * tile.blocks_across);
  const double cache = fetched * crowding / cache_bytes_per_clock,
               arriving = real(tile.stage_bytes()) / lone_cache_bytes_per_clock;
  const int held = gpu.generation == 90 && tile.uses_tma ? 2 : 1;  // wgmma frees a stage one step late
  const double latency =
      load_latency / real(std::max<int64_t>(tile.stages - held, steps <= tile.stages ? steps : 1) * together);
  const double summing =
      real(steps) * (std::max({arithmetic, shared, cache, arriving, latency}) + step_overhead / real(together));

  // Two consumers, blocks that share a multiprocessor, and Blackwell's two accumulators store one tile while they sum
  // another.
  const int64_t elements = tile.rows * std::min(tile.columns, product.columns()),
                part_bytes = elements * size_of(product.sum);
  const bool has_reduction_kernel = tile.split_k > 1 && !tile.reduces_in_cluster;
  double storing = real(has_reduction_kernel ? part_bytes : elements * size_of(product.out) / tile.split_k) /
                   stored_bytes_per_clock * std::max(crowding, 0.3);
  if (tile.reduces_in_cluster) storing += adding_clocks + real(part_bytes) / lone_cache_bytes_per_clock;
  const bool overlaps = together > 1 || tile.consumers > 1 || (gpu.generation == 100 && tile.uses_tma);
  const double hidden = overlaps ? std::min(summing, storing) * real(each - 1) : 0;
  const double adder = has_reduction_kernel ? launch_clocks + real(part_bytes * count) / cache_bytes_per_clock /
                                                                  real(gpu.multiprocessors)
                                            : 0;
  // The cache also takes the results, so a share of its time counts whatever else overlaps. So does a block's wait for
  // the slowest of those that share its stages.
  const double exposed =
      real(steps) * (cache / 4 + sharing_clocks * real(tile.is_pair ? 0 : tile.blocks_down * tile.blocks_across - 1));
  return real(each) * (summing + storing + exposed) - hidden + adder + (tile.cluster() > 1 ? cluster_clocks : 0);
}

/// As many stages as fit, but no more than a block will use: the next kernel can start sooner beside a small one.
/// Gives whether they are enough.
bool fit_stages(const Gpu& gpu, const Product& product, Tile& tile) {
  constexpr int64_t most_stages = 8, enough_stages = 3;
  const int64_t parts = tile.rows * tile.columns * size_of(product.sum);
  // The system, the barriers and the address of tensor memory each take an allocation.
  const int64_t room = gpu.shared_bytes / tile.resident - (gpu.generation == 90 ? 2 : 3) * Launch::shared_alignment -
                       (tile.reduces_in_cluster ? parts : tile.store_bytes) -
                       tile.residual_stages * tile.rows * tile.columns * size_of(product.out);
  const int64_t used =
      std::max<int64_t>(2, product.steps(tile.step_bytes, true) / tile.split_k *
                               ceil_div(block_count(product, tile), usable_multiprocessors(gpu, tile)));
  tile.stages = static_cast<int>(std::min({most_stages, room / tile.stage_bytes(), used}));
  return tile.stages >= std::min(enough_stages, used);
}

/// With multicast, or with its sums split within a cluster.
std::vector<Tile> clusters_of(const Gpu& gpu, const Product& product, const Tile& tile) {
  std::vector<Tile> all{tile};
  if (tile.is_pair) return all;
  for (const auto& [down, across] : {std::pair{2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {2, 4}}) {
    constexpr int64_t swizzled_rows = 8;
    if (tile.columns / down < swizzled_rows) continue;
    if (gpu.generation != 90 || (down - 1) * tile.rows >= product.rows() ||
        (across - 1) * tile.columns >= product.columns())
      continue;
    all.emplace_back(tile).blocks_down = down;
    all.back().blocks_across = across;
  }
  for (const int64_t parts : {2, 4, 8}) {
    if (tile.consumers > 1 || product.steps(tile.step_bytes, true) % parts != 0) continue;
    all.emplace_back(tile).split_k = parts;
    all.back().reduces_in_cluster = true;
  }
  return all;
}

std::vector<Tile> variants_of(const Gpu& gpu, const Product& product, Tile tile) {
  // Tensor cores round their sums towards zero. So many products lose about a tenth of what tf32 and float16 may.
  constexpr int64_t longest_part = 1 << 15;
  const int64_t least_parts = is_float(product.sum) ? ceil_div(product.shape.depth(), longest_part) : 1;
  std::vector<Tile> variants;
  for (Tile variant : tile.uses_tma ? clusters_of(gpu, product, tile) : std::vector<Tile>{})
    if (variant.split_k >= least_parts && fit_stages(gpu, product, variant)) variants.push_back(variant);
  if (!variants.empty()) return variants;
  for (tile.split_k = least_parts; tile.split_k <= std::max<int64_t>(32, 4 * least_parts); ++tile.split_k)
    if (product.steps(tile.step_bytes, tile.uses_tma) % tile.split_k == 0 &&
        (!tile.uses_tma || fit_stages(gpu, product, tile)))
      variants.push_back(tile);
  return variants;
}

/// Each consumer needs a stage of its own.
Tile with_residual(const Gpu& gpu, const Product& product, const Tile& tile) {
  if (!product.residual || !tile.uses_tma || tile.split_k > 1) return tile;
  const bool has_one_turn = block_count(product, tile) <= gpu.multiprocessors;
  Tile loading = tile;
  for (loading.residual_stages = has_one_turn ? static_cast<int>(tile.consumers) : 2;
       loading.residual_stages >= tile.consumers; --loading.residual_stages)
    if (fit_stages(gpu, product, loading)) return loading;
  return tile;
}

Factors factors_of(DType data) {
  return {data, is_float(data) ? data : DType::int8, is_float(data) ? DType::float32 : DType::int32};
}

}  // namespace

Product::Product(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer)
    : Factors{factors_of(graph.type(layer.head().inputs[0]).dtype)},
      shape{ConvShape::of(graph, layer.head())},
      out{graph.type(layer.output()).dtype} {
  const auto refuse = [](std::string_view reason) { throw ir::ScheduleError{"product", "{}", reason}; };
  if (data == DType::int16) refuse("tensor cores have no 16-bit integers");
  if (data == DType::float32 && (gpu.generation < 80 || gpu.options.precision == Precision::float32))
    refuse("tensor cores have no float32; try --precision float16");
  if (data == DType::uint8 && gpu.generation < 80) refuse("wmma cannot multiply unsigned data by signed weights");
  if (graph.type(layer.head().inputs[0]).zero_point() != 0 && !has_constant_weights(graph, layer.head()))
    refuse("the data has a zero point, and the filter is not constant");

  const graph::TensorType& result = graph.type(layer.output());
  const std::vector<graph::ValueId> inputs = layer.inputs();
  for (const graph::Node& node : std::span{layer.nodes}.subspan(1))
    for (const graph::ValueId id : node.inputs)
      if (std::ranges::count(inputs, id) > 0 && graph.type(id).shape == result.shape && graph.type(id).dtype == out &&
          !graph.value(id).constant)
        residual = id;
  if (!graph.outputs().empty() && graph.outputs().back().value == layer.output())
    least_run = std::gcd(shown_run(result), columns());
}

int64_t Product::steps(int64_t step_bytes, bool tap_by_tap) const {
  return tap_by_tap ? shape.taps_down * shape.taps_across * ceil_div(shape.in_channels, elements_in(step_bytes))
                    : ceil_div(shape.depth(), elements_in(step_bytes));
}

Tile choose_tile(const Gpu& gpu, const Product& product, const std::vector<Tile>& candidates) {
  std::multimap<double, Tile> by_clocks, others;
  for (const Tile& candidate : candidates) {
    std::multimap<double, Tile> variants;
    for (const Tile& tile : variants_of(gpu, product, candidate)) variants.emplace(clocks(gpu, product, tile), tile);
    if (!variants.empty()) by_clocks.insert(variants.extract(variants.begin()));
    others.merge(variants);
  }
  if (by_clocks.empty()) throw ir::ScheduleError{"product", "its sums are too long, and have no equal parts"};
  std::vector<Tile> ranked;
  for (const auto* tiles : {&by_clocks, &others})
    for (const auto& [cost, tile] : *tiles) ranked.push_back(tile);
  return with_residual(gpu, product, ranked[gpu.options.tile % ranked.size()]);
}

}  // namespace convmill::cuda
