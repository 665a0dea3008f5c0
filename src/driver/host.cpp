#include "driver/host.h"

#include <algorithm>

#include "driver/c_compiler.h"
#include "driver/harness.h"
#include "targets/c/portable.h"

namespace convmill {
namespace {

/// Writes a simulator's files, and makes them part of the build.
void add_simulator(const Simulator& simulator, const std::filesystem::path& folder, Package& package) {
  std::vector<OutputFile> files;
  for (const auto& [name, text] : simulator.files) {
    files.emplace_back(name, text);
    if (name.ends_with(".c")) package.sources.push_back("simulator/" + name);
  }
  write_files(folder / "simulator", files);
  package.cflags.emplace_back("-DCONVMILL_SIMULATED");
  package.ldflags.emplace_back("-lm");
}

}  // namespace

Program for_this_cpu(const Compilation& compilation) {
  Program program = compilation.program;
  if (compilation.target->is_native() || compilation.target->runs<Simulator>() != nullptr) return program;
  program.dialect = portable_target().dialect;
  // Its times mean nothing, and -O1 builds it in half the time. Integers wrap, as they do in the instructions.
  program.dialect.cflags = {"-O1", "-fwrapv"};
  for (Step& step : program.steps) step.kernel.body = ir::emulate(std::move(step.kernel.body));
  return program;
}

std::string how_it_runs_here(const Compilation& compilation) {
  const Target& target = *compilation.target;
  if (const auto* simulator = target.runs<Simulator>())
    return fmt::format("{} code on {}", target.name, simulator->name);
  return target.name + (target.is_native()
                            ? " code on this CPU"
                            : " code, emulated: this CPU lacks its instructions, so each is replaced by its meaning");
}

HostBuild::HostBuild(const Compilation& compilation)
    : TimedBuild{for_this_cpu(compilation)},
      description_{how_it_runs_here(compilation)},
      is_emulated_{!compilation.target->is_native()} {
  Package package = make_package(program_, compilation.target->runs<OnHost>() != nullptr ? usable_cores() : 1);
  package.wrap("convmill-harness.c", harness_source(program_));
  write_files(folder_.path(), package.files);
  if (const auto* simulator = compilation.target->runs<Simulator>()) add_simulator(*simulator, folder_.path(), package);
  build_package(package, folder_.path(), "harness");
}

std::vector<AcceleratorCounts> HostBuild::count(const std::vector<Array>& inputs) const {
  unless_failed(output_of(joined(inputs), "run", 0));
  const std::string bytes = read_file(folder_.path() / "counts.bin");
  std::vector<AcceleratorCounts> counts(bytes.size() / sizeof(AcceleratorCounts));
  std::ranges::copy(bytes, reinterpret_cast<char*>(counts.data()));
  return counts;
}

}  // namespace convmill
