#include "driver/footprint.h"

#include <filesystem>
#include <sstream>
#include <vector>

#include "driver/c_compiler.h"
#include "emit/flash.h"
#include "emit/package.h"
#include "support/error.h"
#include "support/process.h"

namespace convmill {
namespace {

/// Whether a tool is there, and succeeds.
bool tool_succeeds(const std::vector<std::string>& words, const std::filesystem::path& folder) {
  const std::optional<ProcessResult> result = run_process(words, folder);
  return result && result->status == 0;
}

/// Builds the sources in `folder` into the file "image". Gives the compiler's name, or nothing if none here can do it.
std::optional<std::string> build_image(const Program& program, const Target& target, const Package& package,
                                       const std::filesystem::path& folder) {
  const std::vector<std::string> sources = concatenated({package.cflags, package.sources, {"-o", "image"}});
  // Firmware carries the routines that it calls, so it is linked. Other code shares the system's.
  const std::vector<std::string> unlinked = concatenated({sources, {"-r", "-nostdlib"}});
  const auto* host = target.runs<OnHost>();
  std::vector<std::string> words;
  if (host == nullptr) {
    const std::string entry = "-Wl,--gc-sections,--entry=" + program.name + "_run";
    words = concatenated({{"arm-none-eabi-gcc", "-nostartfiles", entry}, sources, package.ldflags});
  } else if (host->cross && !host->is_supported) {
    words = concatenated({host->cross->compiler, unlinked});
  } else {
    try {
      run_c_compiler(unlinked, folder);
      return "this machine's C compiler";
    } catch (const ToolError&) {
      return {};
    }
  }
  return tool_succeeds(words, folder) ? std::optional{words.front()} : std::nullopt;
}

std::optional<FlashSize> measured_flash(const Program& program, const Target& target) {
  const bool is_firmware = target.runs<OnBoard>() != nullptr;
  if (!is_firmware && target.runs<OnHost>() == nullptr) return {};
  const Package package = make_package(program);
  const TemporaryFolder folder;
  write_files(folder.path(), package.files);
  const std::optional<std::string> compiler = build_image(program, target, package, folder.path());
  const std::optional<ProcessResult> listed =
      run_process({is_firmware ? "arm-none-eabi-size" : "size", "image"}, folder.path());
  if (!compiler || !listed) return {};
  std::istringstream columns{listed->output.substr(listed->output.find('\n') + 1)};
  int64_t text = 0, data = 0;
  if (!(columns >> text >> data)) return {};
  return FlashSize{text + data, compiler};
}

}  // namespace

FlashSize flash_bound(const Program& program, const Target& target) {
  return {FlashBound{program.dialect, target.code_sizes}.of(program)};
}

FlashSize flash_within(int64_t limit, const Program& program, const Target& target) {
  const FlashSize bound = flash_bound(program, target);
  FlashSize size = measured_flash(program, target).value_or(bound);
  if (size.bytes <= limit) return size;
  if (bound.bytes <= limit)
    throw ModelError{"--max-flash", "{} makes {} bytes of the plan, which is over the limit and over our bound of {}",
                     *size.compiler, size.bytes, bound.bytes}
        .hint("the bound is for gcc and clang with the manifest's flags; try --optimize flash");
  throw ModelError{
      "--max-flash", "no plan fits in {} bytes of flash; the smallest needs {} {}", limit, size.bytes,
      size.compiler ? "when built with " + *size.compiler : "by an upper bound, with no compiler here to measure it"};
}

}  // namespace convmill
