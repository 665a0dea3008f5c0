#include "cli/metering.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "cli/table.h"

namespace convmill {
namespace {

nlohmann::ordered_json describe_cost(const meter::Cost& cost) {
  const auto modelled = [](int64_t cycles) { return cycles > 0 ? nlohmann::ordered_json(cycles) : nullptr; };
  return {{"executed_instructions", cost.instructions},
          {"cycles_modelled", modelled(cost.cycles)},
          {"cycles_modelled_slow_flash", modelled(cost.cycles_from_flash)}};
}

}  // namespace

void print_metering(const Program& program, std::vector<std::vector<std::string>> rows, const Metering& metering,
                    const std::string& ran) {
  const bool has_cycles = metering.total.cycles > 0;
  const auto add_cells = [&](std::vector<std::string>& row, const meter::Cost& cost, int64_t macs) {
    const auto time = static_cast<double>(has_cycles ? cost.cycles : cost.instructions);
    row.push_back(with_commas(cost.instructions));
    if (has_cycles) row.insert(row.end(), {with_commas(cost.cycles), with_commas(cost.cycles_from_flash)});
    row.push_back(macs > 0 ? fmt::format("{:.2f}", time / static_cast<double>(macs)) : "");
  };
  rows[0].emplace_back("executed");
  if (has_cycles) rows[0].insert(rows[0].end(), {"cycles", "slow flash"});
  rows[0].emplace_back("per MAC");
  int64_t macs = 0;
  for (size_t k = 0; k < program.steps.size(); ++k) {
    add_cells(rows[k + 1], metering.layers[k], program.steps[k].macs);
    macs += program.steps[k].macs;
  }
  add_cells(rows.emplace_back(std::vector<std::string>{"", "in all", "", "", with_commas(macs), ""}), metering.total,
            macs);
  fmt::print("{}\nran {}, with {} bytes of stack\n", format_table(rows, "><<<><>>>>"), ran,
             with_commas(metering.stack_bytes));
  if (has_cycles)
    fmt::print("cycles are modelled: without wait states, and for slow flash with {} behind a 1 KiB cache\n",
               meter::wait_states);
  else
    fmt::print("instructions are counted; this core has no cycle model\n");
}

void print_metering_json(const Program& program, const Metering& metering) {
  nlohmann::ordered_json report{{"target", program.target}, {"emulated", true}, {"stack_bytes", metering.stack_bytes}};
  report.update(describe_cost(metering.total));
  for (size_t k = 0; k < program.steps.size(); ++k) {
    report["layers"].push_back({{"name", program.steps[k].name}, {"macs", program.steps[k].macs}});
    report["layers"].back().update(describe_cost(metering.layers[k]));
  }
  fmt::print("{}\n", report.dump(1, ' ', true, nlohmann::json::error_handler_t::replace));
}

}  // namespace convmill
