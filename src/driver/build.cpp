#include "driver/build.h"

#include "driver/cuda.h"
#include "driver/host.h"
#include "driver/qemu.h"
#include "support/error.h"

namespace convmill {

std::string Build::joined(const std::vector<Array>& inputs) const {
  if (inputs.size() != program_.input_count)
    throw UsageError{"--input", "the model takes {} inputs, not {}", program_.input_count, inputs.size()};
  std::string bytes;
  for (size_t k = 0; k < inputs.size(); ++k) {
    const graph::TensorType &wanted = program_.ports[k].type, given{{inputs[k].dtype()}, inputs[k].shape()};
    if (given.dtype != wanted.dtype || given.shape != wanted.shape)
      throw UsageError{program_.ports[k].name, "the input is {}, but the model takes {}", to_string(given),
                       to_string(wanted)};
    bytes += inputs[k].bytes();
  }
  return bytes;
}

std::vector<Array> Build::tensors(const std::vector<Array>& inputs, bool with_layers) const {
  const std::string bytes = execute(joined(inputs), with_layers);
  std::string_view rest = bytes;
  std::vector<Array> arrays;
  const auto take = [&](const graph::TensorType& type) {
    arrays.emplace_back(type.dtype, type.shape, rest.substr(0, type.bytes()));
    rest.remove_prefix(type.bytes());
  };
  if (with_layers) {
    std::vector<std::string> results(program_.steps.size());
    for (const size_t k : program_.results_in_order()) {
      const Step& step = program_.steps[k];
      const int64_t size = step.result.bytes() / (step.pace && !step.planes ? step.pace->count : 1);
      results[k] += rest.substr(0, size);
      rest.remove_prefix(size);
    }
    for (size_t k = 0; k < results.size(); ++k)
      arrays.emplace_back(program_.steps[k].result.dtype, program_.steps[k].result.shape, results[k]);
  }
  for (size_t k = program_.input_count; k < program_.ports.size(); ++k) take(program_.ports[k].type);
  return arrays;
}

std::unique_ptr<Build> build(const Compilation& compilation) {
  if (const Board* board = Board::of(compilation.program.target))
    return std::make_unique<QemuBuild>(compilation.program, *board);
  if (!compilation.target->cuda_architecture.empty()) return std::make_unique<CudaBuild>(compilation);
  return std::make_unique<HostBuild>(compilation);
}

}  // namespace convmill
