#include <fmt/core.h>

#include "cli/bench/figures.h"

namespace convmill {

Figures times_of(const Program& program, const TimedBuild& build, const std::vector<Array>& inputs, double seconds) {
  const Timing timing = build.time(inputs, seconds);
  Figures figures{
      Table::of_layers(program),
      fmt::format("ran {}\nin all {:.1f} us, the least of many runs\n", build.description(), timing.total * 1e6),
      {{"emulated", build.is_emulated()}, {"seconds", timing.total}}};
  figures.table.add_columns({"us", "GMAC/s"});
  for (size_t k = 0; k < program.steps.size(); ++k) {
    const double macs = program.steps[k].macs, time = timing.layers[k];
    figures.table.add_cells(
        k, {fmt::format("{:.1f}", time * 1e6), macs > 0 ? fmt::format("{:.1f}", macs / time / 1e9) : ""});
    figures.of_layers.push_back({{"seconds", time}});
  }
  return figures;
}

}  // namespace convmill
