#include <fmt/core.h>

#include <algorithm>

#include "cli/bench/figures.h"
#include "emit/cuda_kernel.h"

namespace convmill {
namespace {

/// The least time that the counts allow on an H100 SXM, by its published figures.
struct H100Bound {
  static constexpr int64_t multiprocessors = 132;
  /// In a microsecond. The bytes of one factor that the tensor cores multiply are the same for every type.
  static constexpr double factor_bytes = 989e6, memory_bytes = 3.35e6, l2_bytes = 5.5e6,
                          l2_bytes_of_one_multiprocessor = 64 * 1755;

  /// The share of the multiprocessors that have a block of the layer's main kernel, over all its waves.
  double occupied = 1;
  double microseconds = 0;

  static H100Bound of(const Step& step, const cudasim::Tally& tally) {
    if (step.launches.empty()) return {};
    const auto real = [](int64_t count) { return static_cast<double>(count); };
    const int64_t blocks = std::ranges::max_element(step.launches, {}, shared_bytes)->blocks;
    const double occupied = real(blocks) / real(round_up(blocks, multiprocessors));
    const auto data = std::ranges::find(step.kernel.parameters, "data", &ir::BufferInfo::name);
    const int64_t size = data != step.kernel.parameters.end() ? size_of((*data)->dtype) : 0;
    return {occupied,
            std::max({real(tally.macs * size) / (factor_bytes * occupied), real(tally.memory_bytes) / memory_bytes,
                      real(tally.l2_bytes) /
                          std::min(l2_bytes, l2_bytes_of_one_multiprocessor * multiprocessors * occupied)})};
  }
};

Cells cells_of(const cudasim::Counters& counters, const std::string& occupied, double bound) {
  const cudasim::Tally &all = counters.all, &loops = counters.main_loops;
  const double per_mma =
      static_cast<double>(loops.instructions) / static_cast<double>(std::max<int64_t>(loops.mmas, 1));
  return {with_commas(counters.launches),
          with_commas(all.instructions),
          with_commas(all.mmas),
          loops.mmas > 0 ? fmt::format("{:.1f}", per_mma) : "",
          with_commas(all.global_transactions),
          with_commas(all.shared_transactions),
          with_commas(all.bank_conflicts),
          with_commas(loops.bank_conflicts),
          with_commas(all.l2_bytes),
          with_commas(all.memory_bytes),
          occupied,
          fmt::format("{:.2f}", bound)};
}

Json json_of(const cudasim::Tally& tally) {
  return {{"executed_instructions", tally.instructions},
          {"mmas", tally.mmas},
          {"mma_macs", tally.macs},
          {"global_transactions", tally.global_transactions},
          {"l2_bytes", tally.l2_bytes},
          {"memory_bytes", tally.memory_bytes},
          {"shared_transactions", tally.shared_transactions},
          {"bank_conflicts", tally.bank_conflicts}};
}

Json json_of(const cudasim::Counters& counters, double bound) {
  Json entry = json_of(counters.all);
  entry["launches"] = counters.launches;
  entry["modelled_h100_bound_us"] = bound;
  entry["main_loops"] = json_of(counters.main_loops);
  return entry;
}

}  // namespace

Figures emulator_counts_of(const Program& program, const CudaBuild& build, const std::vector<Array>& inputs) {
  build.run(inputs);
  Figures figures{
      Table::of_names(program),
      fmt::format(
          "ran {}, which counts and does not model time\n"
          "executed: PTX instructions of whole warps; global: 32-byte sectors; shared: passes through the banks\n"
          "* in the innermost loops that hold an MMA\n"
          "from L2, memory: bytes; SMs, bound: modelled for an H100, the share with work and the least microseconds\n",
          build.description()),
      {{"emulated", true}}};
  figures.table.add_columns({"launches", "executed", "MMAs", "per MMA*", "global", "shared", "conflicts", "conflicts*",
                             "from L2", "memory", "SMs", "bound"});
  cudasim::Counters all;
  double total = 0;
  for (const cudasim::Counters& layer : build.counters()) {
    const size_t index = figures.of_layers.size();
    const auto [occupied, bound] = H100Bound::of(program.steps.at(index), layer.all);
    figures.table.add_cells(index, cells_of(layer, fmt::format("{:.0f}%", 100 * occupied), bound));
    figures.of_layers.emplace_back(json_of(layer, bound))["modelled_h100_occupied"] = occupied;
    total += bound;
    all += layer;
  }
  figures.table.add_totals(cells_of(all, "", total));
  figures.of_model.update(json_of(all, total));
  return figures;
}

}  // namespace convmill
