#include <fmt/core.h>

#include "cli/bench/figures.h"
#include "driver/arm64_meter.h"

namespace convmill {
namespace {

Json json_of(const meter::Cost& cost) {
  const auto modelled = [](int64_t cycles) { return cycles > 0 ? Json(cycles) : nullptr; };
  return {{"executed_instructions", cost.instructions},
          {"cycles_modelled", modelled(cost.cycles)},
          {"cycles_modelled_slow_flash", modelled(cost.cycles_from_flash)}};
}

Cells cells_of(const meter::Cost& cost, int64_t macs, const meter::Cost& total) {
  const auto time = static_cast<double>(total.cycles > 0 ? cost.cycles : cost.instructions);
  Cells cells{with_commas(cost.instructions)};
  if (total.cycles > 0) cells.push_back(with_commas(cost.cycles));
  if (total.cycles_from_flash > 0) cells.push_back(with_commas(cost.cycles_from_flash));
  cells.push_back(macs > 0 ? fmt::format("{:.{}f}", time / static_cast<double>(macs),
                                         total.cycles > 0 && total.cycles_from_flash == 0 ? 3 : 2)
                           : "");
  return cells;
}

Figures figures_of(const Program& program, const std::vector<meter::Cost>& layers, const meter::Cost& total) {
  Figures figures{Table::of_layers(program), "", {{"emulated", true}}};
  figures.of_model.update(json_of(total));
  Cells heads{"executed"};
  if (total.cycles > 0) heads.emplace_back("cycles");
  if (total.cycles_from_flash > 0) heads.emplace_back("slow flash");
  heads.emplace_back("per MAC");
  figures.table.add_columns(heads);
  int64_t macs = 0;
  for (size_t k = 0; k < program.steps.size(); ++k) {
    figures.table.add_cells(k, cells_of(layers[k], program.steps[k].macs, total));
    figures.of_layers.push_back(json_of(layers[k]));
    macs += program.steps[k].macs;
  }
  Cells totals = cells_of(total, macs, total);
  totals.insert(totals.begin(), {with_commas(macs), ""});
  figures.table.add_totals(totals);
  return figures;
}

}  // namespace

Figures cycles_of(const Program& program, const QemuBuild& build, const std::vector<Array>& inputs) {
  const Metering metering = build.measure(inputs);
  Figures figures = figures_of(program, metering.layers, metering.total);
  figures.of_model["stack_bytes"] = metering.stack_bytes;
  figures.notes =
      fmt::format("ran {}, with {} bytes of stack\n", build.description(), with_commas(metering.stack_bytes));
  figures.notes +=
      metering.total.cycles > 0
          ? fmt::format("cycles are modelled: without wait states, and for slow flash with {} behind a 1 KiB cache\n",
                        meter::wait_states)
          : "instructions are counted; this core has no cycle model\n";
  return figures;
}

Figures cycles_of(const Program& program, const CrossTools& tools, const std::vector<Array>& inputs) {
  const std::vector<meter::Cost> layers = meter_arm64(program, tools, inputs);
  meter::Cost total;
  for (const meter::Cost& layer : layers) total += layer;
  Figures figures = figures_of(program, layers, total);
  figures.of_model["core"] = tools.modelled_core.value();
  figures.notes = fmt::format(
      "ran {} code on {}, on one thread\ncycles are modelled: for llvm-mca's {}, as if every load hit the first "
      "cache\n",
      program.target, tools.machine, tools.modelled_core.value());
  return figures;
}

}  // namespace convmill
