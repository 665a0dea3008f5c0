#include "driver/board.h"

#include "driver/c_compiler.h"
#include "support/error.h"
#include "support/process.h"
#include "targets/registry.h"

namespace convmill {
namespace {

constexpr const char *cross_compiler = "arm-none-eabi-gcc", *qemu = "qemu-system-arm";

std::string run_board_tool(const std::vector<std::string>& words, const std::filesystem::path& folder) {
  const std::optional<ProcessResult> result = run_process(words, folder);
  if (!result)
    throw ToolError{words[0], "cannot start this tool, which Cortex-M code needs in order to run here"}.hint(
        "apt-get install gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm");
  if (result->status == 0) return result->output;
  const std::string said = result->output.substr(0, 4000);
  if (words[0] == qemu && !said.starts_with(qemu))
    throw InternalError{"the generated code ended with status {}\n{}", result->status, said};
  throw ToolError{words[0], "it failed:\n{}", said};
}

std::vector<std::string> qemu_command(const Board& board) {
  return {qemu,
          "-M",
          board.machine,
          "-display",
          "none",
          "-monitor",
          "none",
          "-serial",
          "none",
          "-semihosting-config",
          "enable=on,target=native",
          "-kernel",
          "image.elf"};
}

}  // namespace

Board Board::of(const std::string& target) { return {std::get<OnBoard>(target_named(target).runner)}; }

void Board::link(const std::filesystem::path& folder, const std::vector<std::string>& arguments) const {
  static const std::vector<OutputFile> image{
#include "embedded/meter/image.inc"
  };
  write_files(folder / "meter", image);
  std::vector<std::string> words{
      cross_compiler,
      fmt::format("-Wl,--defsym=boot_address={},--defsym=rom_address={},--defsym=ram_address={}", boot, rom, ram)};
  words.insert(words.end(), {"-nostartfiles", "--specs=rdimon.specs", "-Wl,--gc-sections,-z,noexecstack", "-Imeter",
                             "-Tmeter/image.ld", "-o", "image.elf", "meter/start.c"});
  for (const auto* more : {&flags, &arguments}) words.insert(words.end(), more->begin(), more->end());
  run_board_tool(words, folder);
}

void Board::run(const std::filesystem::path& folder) const { run_board_tool(qemu_command(*this), folder); }

std::vector<meter::Cost> Board::measure(const std::filesystem::path& folder) const {
  const meter::Listing listing{
      run_board_tool({"arm-none-eabi-objdump", "-dz", "-marmv8.1-m.main", "image.elf"}, folder)};
  build_qemu_plugin(run_board_tool({qemu, "--version"}, folder), {"meter/plugin.c"}, folder);
  std::vector<std::string> words = qemu_command(*this);
  words.insert(words.end(), {"-plugin", fmt::format("./plugin.so,on={},off={},rom={}", listing.address_of("meter_on"),
                                                    listing.address_of("meter_end"), rom)});
  run_board_tool(words, folder);
  const meter::Model* model = pipeline == Pipeline::m4    ? &meter::m4_model
                              : pipeline == Pipeline::m55 ? &meter::m55_model
                                                          : nullptr;
  return listing.costs(read_file(folder / "counts"), model);
}

bool has_board_tools() {
  return run_process({cross_compiler, "--version"}, ".") && run_process({qemu, "--version"}, ".");
}

}  // namespace convmill
