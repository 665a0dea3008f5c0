#include "driver/c_compiler.h"

#include <fmt/ranges.h>
#include <sched.h>

#include <cstdlib>
#include <future>
#include <iterator>
#include <sstream>

#include "support/cache.h"
#include "support/error.h"
#include "support/process.h"

namespace convmill {
namespace {

std::vector<std::string> compiler_command(const std::vector<std::string>& arguments) {
  const char* chosen = std::getenv("CC");
  std::istringstream command{chosen != nullptr ? chosen : ""};
  std::vector<std::string> words{std::istream_iterator<std::string>{command}, {}};
  if (words.empty()) words = {"cc"};
  words.insert(words.end(), arguments.begin(), arguments.end());
  return words;
}

}  // namespace

std::optional<std::string> c_compiler_identity() {
  const std::optional<ProcessResult> version = run_process(compiler_command({"-v"}), ".");
  if (!version) return {};
  return fmt::format("{}\n{}", compiler_command({}), version->output);
}

void run_c_compiler(const std::vector<std::string>& arguments, const std::filesystem::path& folder) {
  const std::vector<std::string> words = compiler_command(arguments);
  const std::optional<ProcessResult> result = run_process(words, folder);
  if (!result)
    throw ToolError{words[0], "cannot start the C compiler"}.hint(
        "install one (apt-get install gcc), or name it in CC");
  if (result->status != 0) throw ToolError{words[0], "the C compiler failed:\n{}", result->output.substr(0, 4000)};
}

size_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

void build_package(const Package& package, const std::filesystem::path& folder, const std::string& result) {
  const Cache cache;
  const auto is_weights = [](const std::filesystem::path& file) { return file.string().ends_with("_weights.c"); };
  const std::string compiler = c_compiler_identity().value_or("");
  // The code may include any file but the weights, so other weights of the same shapes find it built.
  const std::string code = digest_of_files(folder, [&](const std::filesystem::path& file) {
    return file.extension() == ".h" || (file.extension() == ".c" && !is_weights(file));
  });
  std::vector<std::string> objects;
  std::vector<std::future<void>> jobs;
  for (const std::string& source : package.sources) {
    const std::string& object = objects.emplace_back(source + ".o");
    jobs.push_back(std::async(std::launch::async, [&, object] {
      const std::vector<std::string> arguments = concatenated({package.cflags, {"-c", source, "-o", object}});
      const auto compile = [&] { run_c_compiler(arguments, folder); };
      if (is_weights(source) && package.weights_file) {
        compile();  // the cache would be no quicker than the assembler
        return;
      }
      const std::string texts = is_weights(source) ? digest(read_file(folder / source)) : code;
      cache.make_file(fmt::format("object\n{}\n{}\n{}", compiler, arguments, texts), folder / object, compile);
    }));
  }
  for (std::future<void>& job : jobs) job.get();
  run_c_compiler(concatenated({package.cflags, objects, package.ldflags, {"-o", result}}), folder);
}

void build_qemu_plugin(const std::string& version, std::vector<std::string> arguments,
                       const std::filesystem::path& folder) {
  const bool is_old = std::stoi(version.substr(version.find("version ") + 8)) < 9;
  arguments.insert(arguments.end(),
                   {"-O2", "-shared", "-fPIC", is_old ? "-DAPI_VERSION=1" : "-DAPI_VERSION=2", "-o", "plugin.so"});
  run_c_compiler(arguments, folder);
}

}  // namespace convmill
