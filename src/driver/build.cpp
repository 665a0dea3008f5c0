#include "driver/build.h"

#include <cstring>

#include "driver/cross.h"
#include "driver/cuda.h"
#include "driver/host.h"
#include "driver/qemu.h"
#include "emit/status.h"
#include "support/error.h"
#include "support/lists.h"
#include "support/process.h"

namespace convmill {

void check_inputs(const Program& program, const std::vector<graph::TensorType>& inputs) {
  if (inputs.size() != program.input_count)
    throw UsageError{"--input", "the model takes {} inputs, not {}", program.input_count, inputs.size()};
  for (size_t k = 0; k < inputs.size(); ++k) {
    const graph::TensorType& wanted = program.ports[k].type;
    if (inputs[k].dtype != wanted.dtype || inputs[k].shape != wanted.shape)
      throw UsageError{program.ports[k].name, "the input is {}, but the model takes {}", to_string(inputs[k]),
                       to_string(wanted)};
  }
}

std::vector<Array> valid_rows(const Program& program, std::vector<Array> outputs) {
  size_t own = outputs.size();
  for (const auto& [index, count] : program.row_counts) {
    const Array whole = outputs[index];
    Shape shape = whole.shape();
    shape[0] = outputs[count].integer(0);
    outputs[index] = {whole.dtype(), shape, whole.bytes().substr(0, element_count(shape) * size_of(whole.dtype()))};
    own = std::min(own, count);
  }
  outputs.erase(outputs.begin() + static_cast<ptrdiff_t>(own), outputs.end());
  return outputs;
}

std::string Build::joined(const std::vector<Array>& inputs) const {
  std::vector<graph::TensorType> types;
  std::string bytes;
  for (const Array& input : inputs) {
    types.push_back({{input.dtype()}, input.shape()});
    bytes += input.bytes();
  }
  check_inputs(program_, types);
  return bytes;
}

std::string Build::unless_failed(std::string written) const {
  const std::map<int, UsageError> failures = possible_failures(program_);
  if (failures.empty()) return written;
  int32_t layer = 0;
  const size_t size = written.size() - sizeof layer;
  std::memcpy(&layer, &written.at(size), sizeof layer);
  if (layer >= 0) throw UsageError{failures.at(layer)};
  written.resize(size);
  return written;
}

std::vector<Array> Build::tensors(const std::vector<Array>& inputs, bool with_layers, std::string* state) const {
  const std::string bytes = unless_failed(execute(joined(inputs) + (state != nullptr ? *state : ""), with_layers));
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
      const int64_t size = step.result.bytes() / (step.pace && !step.scattered ? step.pace->count : 1);
      results[k] += rest.substr(0, size);
      rest.remove_prefix(size);
    }
    for (size_t k = 0; k < results.size(); ++k)
      arrays.emplace_back(program_.steps[k].result.dtype, program_.steps[k].result.shape, results[k]);
  }
  for (size_t k = program_.input_count; k < program_.ports.size(); ++k) take(program_.ports[k].type);
  if (state != nullptr) *state = rest;
  return arrays;
}

std::string TimedBuild::output_of(const std::string& inputs, const std::string& mode, double seconds) const {
  const std::filesystem::path& folder = folder_.path();
  write_file(folder / "in.bin", inputs);
  const std::optional<ProcessResult> result = run_process(
      concatenated<std::string>({launcher_, {folder / "harness", mode, fmt::format("{}", seconds)}}), folder);
  if (!result)
    throw ToolError{(folder / "harness").string(), "cannot start the program"}.hint(
        "set TMPDIR to a folder where programs may run");
  if (result->status != 0)
    throw InternalError{"{} ended with status {}\n{}", description(), result->status, result->output};
  return read_file(folder / "out.bin");
}

std::string TimedBuild::execute(const std::string& inputs, bool with_layers) const {
  return output_of(inputs, with_layers ? "trace" : "run", 0);
}

Timing TimedBuild::time(const std::vector<Array>& inputs, double seconds) const {
  const Array times{
      DType::float64, {std::ssize(program_.steps) + 1}, unless_failed(output_of(joined(inputs), "time", seconds))};
  const std::span<const double> all = times.elements<double>();
  return {all.back(), {all.begin(), all.end() - 1}};
}

std::unique_ptr<Build> build(const Compilation& compilation) {
  if (const auto* board = compilation.target->runs<OnBoard>())
    return std::make_unique<QemuBuild>(compilation.program, Board{*board});
  return timed_build(compilation);
}

std::unique_ptr<TimedBuild> timed_build(const Compilation& compilation) {
  if (compilation.target->runs<OnGpu>() != nullptr) return std::make_unique<CudaBuild>(compilation);
  if (const CrossTools* tools = cross_tools_of(*compilation.target))
    return std::make_unique<CrossBuild>(compilation.program, *tools);
  return std::make_unique<HostBuild>(compilation);
}

}  // namespace convmill
