#include <fmt/core.h>

#include "cli/bench/figures.h"
#include "ir/work.h"

namespace convmill {
namespace {

/// The figures of one layer, or of several added up.
struct Work {
  AcceleratorCounts counts{};
  int64_t array_macs = 0, host_steps = 0;

  Work& add(const Step& step, const AcceleratorCounts& more) {
    for (const auto member : {&AcceleratorCounts::commands, &AcceleratorCounts::runs, &AcceleratorCounts::input_bytes,
                              &AcceleratorCounts::weight_bytes, &AcceleratorCounts::bytes_in,
                              &AcceleratorCounts::bytes_out, &AcceleratorCounts::array_slots})
      counts.*member += more.*member;
    array_macs += more.array_slots > 0 ? step.macs : 0;
    host_steps += ir::plain_steps(step.kernel.body);
    return *this;
  }

  double utilisation() const {
    return static_cast<double>(array_macs) / static_cast<double>(std::max<int64_t>(counts.array_slots, 1));
  }

  Cells cells() const {
    return {with_commas(counts.commands),
            with_commas(counts.runs),
            with_commas(counts.bytes_in),
            with_commas(counts.bytes_out),
            array_macs > 0 ? percentage(utilisation()) : "",
            with_commas(host_steps)};
  }

  Json json() const {
    return {{"commands", counts.commands},         {"runs", counts.runs},         {"input_bytes", counts.input_bytes},
            {"weight_bytes", counts.weight_bytes}, {"bytes_in", counts.bytes_in}, {"bytes_out", counts.bytes_out},
            {"utilisation", utilisation()},        {"host_steps", host_steps}};
  }
};

}  // namespace

Figures accelerator_counts_of(const Program& program, const HostBuild& build, const std::vector<Array>& inputs) {
  const std::vector<AcceleratorCounts> counts = build.count(inputs);
  Figures figures{Table::of_names(program),
                  fmt::format("ran {}, which counts and does not model time\n", build.description()),
                  {{"simulated", true}}};
  figures.table.add_columns({"commands", "runs", "bytes in", "bytes out", "array use", "host steps"});
  Work all;
  for (size_t k = 0; k < counts.size(); ++k) {
    const Work layer = Work{}.add(program.steps[k], counts[k]);
    figures.table.add_cells(k, layer.cells());
    figures.of_layers.push_back(layer.json());
    all.add(program.steps[k], counts[k]);
  }
  figures.table.add_totals(all.cells());
  figures.of_model.update(all.json());
  return figures;
}

}  // namespace convmill
