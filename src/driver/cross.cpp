#include "driver/cross.h"

#include <fmt/ranges.h>

#include "driver/harness.h"
#include "emit/package.h"
#include "support/cache.h"
#include "support/error.h"
#include "support/process.h"

namespace convmill {

const CrossTools* cross_tools_of(const Target& target) {
  const auto* host = target.runs<OnHost>();
  return host != nullptr && !host->is_supported && host->cross ? &*host->cross : nullptr;
}

bool are_installed(const CrossTools& tools) {
  return run_process({tools.compiler[0], "--version"}, ".") && run_process({tools.launcher[0], "--version"}, ".");
}

std::string run_cross_tool(const CrossTools& tools, const std::vector<std::string>& words,
                           const std::filesystem::path& folder) {
  const std::optional<ProcessResult> result = run_process(words, folder);
  if (result && result->status == 0) return result->output;
  ToolError error = result ? ToolError{words[0], "it failed:\n{}", result->output.substr(0, 4000)}
                           : ToolError{words[0], "cannot start this tool, which the code needs in order to run here"};
  throw std::move(error).hint("apt-get install {}", tools.packages);
}

void cross_compile(const CrossTools& tools, Program program, const std::string& harness,
                   const std::filesystem::path& folder) {
  program.dialect.ldflags.clear();  // they are for a library, and this has a `main`
  Package package = make_package(program);
  package.wrap("convmill-harness.c", harness);
  write_files(folder, package.files);
  const std::vector<std::string> words = concatenated({tools.compiler, package.arguments(), {"-o", "harness"}});
  const std::string version = run_cross_tool(tools, {tools.compiler[0], "--version"}, folder);
  Cache{}.make_file(fmt::format("program\n{}\n{}\n{}", version, words, digest_of_files(folder)), folder / "harness",
                    [&] { run_cross_tool(tools, words, folder); });
}

CrossBuild::CrossBuild(const Program& program, CrossTools tools) : TimedBuild{program}, tools_{std::move(tools)} {
  run_cross_tool(tools_, {tools_.launcher[0], "--version"}, folder_.path());
  cross_compile(tools_, program_, harness_source(program_), folder_.path());
  launcher_ = tools_.launcher;
}

std::string CrossBuild::description() const { return fmt::format("{} code on {}", program_.target, tools_.machine); }

}  // namespace convmill
