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

/// No model's name holds a hyphen.
constexpr const char* harness_file = "convmill-harness.c";

Program emulated(Program program) {
  program.dialect = portable_target().dialect;
  program.dialect.cflags.emplace_back("-fwrapv");  // as the instructions do
  for (Step& step : program.steps) step.kernel.body = ir::emulate(std::move(step.kernel.body));
  return program;
}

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

HostBuild::HostBuild(const Compilation& compilation)
    : Build{compilation.program},
      simulator_{compilation.target->simulator},
      is_emulated_{!compilation.target->runs_here && !simulator_} {
  if (is_emulated_) program_ = emulated(std::move(program_));
  Package package = make_package(program_);
  package.files.emplace_back(harness_file, harness_source(program_));
  write_files(folder_.path(), package.files);
  package.sources[0] = harness_file;
  if (simulator_) add_simulator(*simulator_, folder_.path(), package);
  std::vector<std::string> arguments{"-o", "harness"};
  for (const auto* words : {&package.cflags, &package.sources, &package.ldflags})
    arguments.insert(arguments.end(), words->begin(), words->end());
  run_c_compiler(arguments, folder_.path());
}

std::string HostBuild::description() const {
  if (simulator_) return fmt::format("{} code on {}", program_.target, simulator_->name);
  return program_.target + (is_emulated_
                                ? " code, emulated: this CPU lacks its instructions, so each is replaced by its meaning"
                                : " code on this CPU");
}

std::string HostBuild::output_of(const std::string& inputs, const std::string& mode, double seconds) const {
  write_files(folder_.path(), {{"in.bin", inputs}});
  std::vector<std::string> words{(folder_.path() / "harness").string(), mode};
  if (mode == "time") words.push_back(fmt::format("{}", seconds));
  const std::optional<ProcessResult> result = run_process(words, folder_.path());
  if (!result)
    throw ToolError{words[0], "cannot start the program"}.hint("set TMPDIR to a folder where programs may run");
  if (result->status != 0)
    throw InternalError{"the generated code ended with status {}\n{}", result->status, result->output};
  return read_file(folder_.path() / "out.bin");
}

std::string HostBuild::execute(const std::string& inputs, bool with_layers) const {
  return output_of(inputs, with_layers ? "trace" : "run");
}

std::vector<AcceleratorCounts> HostBuild::count(const std::vector<Array>& inputs) const {
  output_of(joined(inputs), "run");
  const std::string bytes = read_file(folder_.path() / "counts.bin");
  std::vector<AcceleratorCounts> counts(bytes.size() / sizeof(AcceleratorCounts));
  std::ranges::copy(bytes, reinterpret_cast<char*>(counts.data()));
  return counts;
}

Timing HostBuild::time(const std::vector<Array>& inputs, double seconds) const {
  const Array times{DType::float64, {std::ssize(program_.steps) + 1}, output_of(joined(inputs), "time", seconds)};
  const std::span<const double> all = times.elements<double>();
  return {all.back(), {all.begin(), all.end() - 1}};
}

}  // namespace convmill
