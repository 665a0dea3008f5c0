#include "driver/stages.h"

#include "emit/cuda_source.h"
#include "emit/source.h"
#include "graph/print.h"
#include "ir/print.h"
#include "support/text.h"

namespace convmill {

ir::Kernel plain_loops(const Compilation& compilation, size_t layer) {
  ir::Kernel kernel = lower(compilation.optimized, compilation.layering.layers[layer]).kernel;
  kernel.name = compilation.program.steps[layer].kernel.name;
  return kernel;
}

std::string show(const Compilation& compilation, Stage stage) {
  if (stage == Stage::graph) return to_string(compilation.optimized);
  if (stage == Stage::source)
    return compilation.program.dialect.is_cuda ? cuda_source(compilation.program) : c_source(compilation.program).text;
  std::string text;
  for (size_t k = 0; k < compilation.program.steps.size(); ++k) {
    const Step& step = compilation.program.steps[k];
    const ir::Kernel kernel = stage == Stage::scheduled ? step.kernel : plain_loops(compilation, k);
    text += fmt::format("{}# {}\n{}", k > 0 ? "\n" : "", printable(step.name), to_string(kernel));
  }
  if (stage == Stage::scheduled) {
    for (const Turns& chain : compilation.program.chains)
      text += fmt::format("\n# layers {} to {}\n{}", chain.first, chain.first + chain.count - 1, to_string(chain.loop));
  }
  return text;
}

}  // namespace convmill
