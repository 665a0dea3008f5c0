#include "driver/stages.h"

#include "emit/cuda_source.h"
#include "emit/source.h"
#include "graph/print.h"
#include "ir/print.h"
#include "support/error.h"
#include "support/text.h"

namespace convmill {

std::string show(const Step& step, Stage stage) {
  if (stage == Stage::scheduled) return to_string(step.kernel);
  if (stage == Stage::loops) {
    ir::Kernel plain = step.kernel.unscheduled();
    plain.name = step.kernel.name;
    return to_string(plain);
  }
  std::string text;
  if (stage == Stage::threads) {
    for (const Launch& launch : step.launches)
      text += fmt::format("# {} blocks of {} threads\n{}", launch.blocks, launch.threads, to_string(launch.kernel));
    return text;
  }
  for (const auto& [strategy, reason] : step.declined) text += fmt::format("# {} declined: {}\n", strategy, reason);
  text += fmt::format("strategy {}\n", step.strategy);
  for (const std::string& primitive : step.kernel.primitives) text += fmt::format("  {}\n", primitive);
  return text;
}

std::string show(const Compilation& compilation, Stage stage) {
  if (stage == Stage::graph) return to_string(compilation.optimized);
  if (stage == Stage::source)
    return compilation.program.dialect.is_cuda ? cuda_source(compilation.program) : c_source(compilation.program).text;
  if (stage == Stage::threads && !compilation.program.dialect.is_cuda)
    throw UsageError{"--stage", "only the CUDA targets have the stage threads"};
  std::string text;
  for (const Step& step : compilation.program.steps)
    text += fmt::format("{}# {}\n{}", text.empty() ? "" : "\n", printable(step.name), show(step, stage));
  if (stage == Stage::scheduled) {
    for (const Turns& chain : compilation.program.chains)
      text += fmt::format("\n# layers {} to {}\n{}", chain.first, chain.first + chain.count - 1, to_string(chain.loop));
  }
  return text;
}

}  // namespace convmill
