#include "driver/host.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <sstream>

#include "driver/harness.h"
#include "emit/package.h"
#include "support/error.h"
#include "support/process.h"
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

std::vector<std::string> compiler_command(const std::vector<std::string>& arguments) {
  const char* chosen = std::getenv("CC");
  std::istringstream command{chosen != nullptr ? chosen : ""};
  std::vector<std::string> words{std::istream_iterator<std::string>{command}, {}};
  if (words.empty()) words = {"cc"};
  words.insert(words.end(), arguments.begin(), arguments.end());
  return words;
}

}  // namespace

bool has_c_compiler() { return run_process(compiler_command({"--version"}), ".").has_value(); }

void run_c_compiler(const std::vector<std::string>& arguments, const std::filesystem::path& folder) {
  const std::vector<std::string> words = compiler_command(arguments);
  const std::optional<ProcessResult> result = run_process(words, folder);
  if (!result)
    throw ToolError{words[0], "cannot start the C compiler"}.hint(
        "install one (apt-get install gcc), or name it in CC");
  if (result->status != 0) throw ToolError{words[0], "the C compiler failed:\n{}", result->output.substr(0, 4000)};
}

void build_qemu_plugin(const std::string& version, std::vector<std::string> arguments,
                       const std::filesystem::path& folder) {
  const bool is_old = std::stoi(version.substr(version.find("version ") + 8)) < 9;
  arguments.insert(arguments.end(),
                   {"-O2", "-shared", "-fPIC", is_old ? "-DAPI_VERSION=1" : "-DAPI_VERSION=2", "-o", "plugin.so"});
  run_c_compiler(arguments, folder);
}

Program for_this_cpu(const Compilation& compilation) {
  Program program = compilation.program;
  if (compilation.target->is_native() || compilation.target->runs<Simulator>() != nullptr) return program;
  program.dialect = portable_target().dialect;
  program.dialect.cflags.emplace_back("-fwrapv");  // as the instructions do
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
  Package package = make_package(program_);
  package.wrap("convmill-harness.c", harness_source(program_));
  write_files(folder_.path(), package.files);
  if (const auto* simulator = compilation.target->runs<Simulator>()) add_simulator(*simulator, folder_.path(), package);
  package.ldflags.insert(package.ldflags.end(), {"-o", "harness"});
  run_c_compiler(package.arguments(), folder_.path());
}

std::vector<AcceleratorCounts> HostBuild::count(const std::vector<Array>& inputs) const {
  unless_failed(output_of(joined(inputs), "run", 0));
  const std::string bytes = read_file(folder_.path() / "counts.bin");
  std::vector<AcceleratorCounts> counts(bytes.size() / sizeof(AcceleratorCounts));
  std::ranges::copy(bytes, reinterpret_cast<char*>(counts.data()));
  return counts;
}

}  // namespace convmill
