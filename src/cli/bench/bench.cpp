#include "cli/bench/figures.h"
#include "cli/commands.h"
#include "cli/load.h"
#include "cli/terminal.h"
#include "driver/cross.h"
#include "support/overloaded.h"

namespace convmill {
namespace {

Figures figures_for(const Request& request, const Loaded& loaded) {
  const Compilation& compilation = loaded.compilation;
  const Program& program = compilation.program;
  const std::vector<Array> inputs = loaded.inputs_or_random(request.seed);
  const Progress progress{"building and running"};
  const Overloaded measure{
      [&](const OnHost&) {
        const CrossTools* tools = cross_tools_of(*compilation.target);
        return tools != nullptr && tools->modelled_core
                   ? cycles_of(program, *tools, inputs)
                   : times_of(program, *timed_build(compilation), inputs, request.seconds);
      },
      [&](const OnBoard& board) { return cycles_of(program, QemuBuild{program, Board{board}}, inputs); },
      [&](const OnGpu&) {
        const CudaBuild build{compilation, {.seed = request.seed}};
        return build.is_emulated() ? emulator_counts_of(program, build, inputs)
                                   : times_of(program, build, inputs, request.seconds);
      },
      [&](const Simulator&) { return accelerator_counts_of(program, HostBuild{compilation}, inputs); }};
  return std::visit(measure, compilation.target->runner);
}

}  // namespace

int bench_command(const Request& request) {
  const Loaded loaded = load(request);
  const Program& program = loaded.compilation.program;
  const Figures figures = figures_for(request, loaded);
  if (!request.json) {
    fmt::print("{}\n{}", figures.table.text(), figures.notes);
    return 0;
  }
  Json report{{"target", program.target}};
  report.update(figures.of_model);
  for (size_t k = 0; k < program.steps.size(); ++k) {
    report["layers"].push_back({{"name", program.steps[k].name}, {"macs", program.steps[k].macs}});
    report["layers"].back().update(figures.of_layers[k]);
  }
  fmt::print("{}\n", report.dump(1, ' ', true, Json::error_handler_t::replace));
  return 0;
}

}  // namespace convmill
