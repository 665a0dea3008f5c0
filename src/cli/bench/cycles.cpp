#include <fmt/core.h>

#include "cli/bench/figures.h"

namespace convmill {
namespace {

Json json_of(const meter::Cost& cost) {
  const auto modelled = [](int64_t cycles) { return cycles > 0 ? Json(cycles) : nullptr; };
  return {{"executed_instructions", cost.instructions},
          {"cycles_modelled", modelled(cost.cycles)},
          {"cycles_modelled_slow_flash", modelled(cost.cycles_from_flash)}};
}

Cells cells_of(const meter::Cost& cost, int64_t macs, bool has_cycles) {
  const auto time = static_cast<double>(has_cycles ? cost.cycles : cost.instructions);
  Cells cells{with_commas(cost.instructions)};
  if (has_cycles) cells.insert(cells.end(), {with_commas(cost.cycles), with_commas(cost.cycles_from_flash)});
  cells.push_back(macs > 0 ? fmt::format("{:.2f}", time / static_cast<double>(macs)) : "");
  return cells;
}

}  // namespace

Figures cycles_of(const Program& program, const QemuBuild& build, const std::vector<Array>& inputs) {
  const Metering metering = build.measure(inputs);
  const bool has_cycles = metering.total.cycles > 0;
  Figures figures{
      Table::of_layers(program),
      fmt::format("ran {}, with {} bytes of stack\n", build.description(), with_commas(metering.stack_bytes)),
      {{"emulated", true}, {"stack_bytes", metering.stack_bytes}}};
  figures.of_model.update(json_of(metering.total));
  figures.notes +=
      has_cycles
          ? fmt::format("cycles are modelled: without wait states, and for slow flash with {} behind a 1 KiB cache\n",
                        meter::wait_states)
          : "instructions are counted; this core has no cycle model\n";
  figures.table.add_columns(has_cycles ? Cells{"executed", "cycles", "slow flash", "per MAC"}
                                       : Cells{"executed", "per MAC"});
  int64_t macs = 0;
  for (size_t k = 0; k < program.steps.size(); ++k) {
    figures.table.add_cells(k, cells_of(metering.layers[k], program.steps[k].macs, has_cycles));
    figures.of_layers.push_back(json_of(metering.layers[k]));
    macs += program.steps[k].macs;
  }
  Cells totals = cells_of(metering.total, macs, has_cycles);
  totals.insert(totals.begin(), {with_commas(macs), ""});
  figures.table.add_totals(totals);
  return figures;
}

}  // namespace convmill
