#include <fmt/core.h>

#include "cli/bench/figures.h"

namespace convmill {
namespace {

Cells cells_of(const cudasim::Counters& counters) {
  const auto& [launches, all, loops] = counters;
  const double per_mma =
      static_cast<double>(loops.instructions) / static_cast<double>(std::max<int64_t>(loops.mmas, 1));
  return {with_commas(launches),
          with_commas(all.instructions),
          with_commas(all.mmas),
          loops.mmas > 0 ? fmt::format("{:.1f}", per_mma) : "",
          with_commas(all.global_transactions),
          with_commas(all.shared_transactions),
          with_commas(all.bank_conflicts),
          with_commas(loops.bank_conflicts)};
}

Json json_of(const cudasim::Tally& tally) {
  return {{"executed_instructions", tally.instructions},
          {"mmas", tally.mmas},
          {"mma_macs", tally.macs},
          {"global_transactions", tally.global_transactions},
          {"shared_transactions", tally.shared_transactions},
          {"bank_conflicts", tally.bank_conflicts}};
}

Json json_of(const cudasim::Counters& counters) {
  Json entry = json_of(counters.all);
  entry["launches"] = counters.launches;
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
          "* in the innermost loops that hold an MMA\n",
          build.description()),
      {{"emulated", true}}};
  figures.table.add_columns(
      {"launches", "executed", "MMAs", "per MMA*", "global", "shared", "conflicts", "conflicts*"});
  cudasim::Counters all;
  for (const cudasim::Counters& layer : build.counters()) {
    figures.table.add_cells(figures.of_layers.size(), cells_of(layer));
    figures.of_layers.push_back(json_of(layer));
    all += layer;
  }
  figures.table.add_totals(cells_of(all));
  figures.of_model.update(json_of(all));
  return figures;
}

}  // namespace convmill
