#include "cpu_conv2d.h"

#include "api/cuda_driver.h"

namespace convmill::python {

const CpuConv2d::Compiled& CpuConv2d::compiled(const gpu::Problem& problem) {
  const std::scoped_lock lock{compiling_};
  if (const auto known = by_key_.find(problem.key()); known != by_key_.end()) return known->second;
  if (!problem.conv.epilogue.empty())
    throw gpu::error(gpu::Error::Kind::unsupported, "an epilogue is CUDA source, and the tensors lie on the CPU");
  gpu::Statement statement{problem, filter_};
  statement.graph.add_output("output", statement.layer.output());
  // That aim leaves out Winograd, so a plan rounds as the one-shot call does, and sums whole numbers exactly.
  const Compilation compilation =
      compile(statement.graph, {.name = "conv2d", .for_target = {.optimize = Optimize::flash}});

  Compiled result{Library{compilation}, {}, {compilation.program.target, "", "the tensors lie on the CPU"}};
  for (const graph::Port& port : compilation.optimized.inputs()) result.inputs.push_back(port.name);
  for (const Step& step : compilation.program.steps) {
    if (step.fallback) result.choice.reason += "; " + *step.fallback;
    if (const auto used = mnemonics(step.kernel); step.macs > 0 && !used.empty()) result.choice.instruction = used[0];
  }
  return by_key_.emplace(problem.key(), std::move(result)).first->second;
}

void CpuConv2d::run(const gpu::Problem& problem, const void* input, const void* filter, void* output,
                    const gpu::Extras& extras) {
  const Compiled& code = compiled(problem);
  std::map<std::string, const void*> addresses{{"input", input},
                                               {"filter", filter},
                                               {"bias", extras.bias},
                                               {"residual", extras.residual},
                                               {"beta", &extras.beta}};
  std::string residual;  // Generated C lets its output overlap nothing.
  if (problem.has_residual && extras.residual == output) {
    const int64_t count = element_count({problem.output.shape.begin(), problem.output.shape.end()});
    addresses["residual"] =
        residual.assign(static_cast<char*>(output), count * size_of(dtype_of(problem.output.type))).data();
  }
  std::vector<void*> ports;
  for (const std::string& name : code.inputs) ports.push_back(const_cast<void*>(addresses.at(name)));
  ports.push_back(output);
  code.library.run(ports);
}

}  // namespace convmill::python
