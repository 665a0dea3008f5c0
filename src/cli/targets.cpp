#include <fmt/core.h>

#include "cli/commands.h"
#include "cli/table.h"
#include "driver/board.h"
#include "driver/c_compiler.h"
#include "driver/cross.h"
#include "driver/cuda.h"

namespace convmill {
namespace {

std::string status_of(const OnHost& host) {
  if (const auto& tools = host.cross; tools && !host.is_supported) {
    if (!are_installed(*tools)) return fmt::format("source only: no {} or no {}", tools->compiler[0], tools->machine);
    return (tools->modelled_core ? "only emulated, on " : "builds and runs, on ") + tools->machine;
  }
  return !c_compiler_identity() ? "source only: no C compiler"
         : host.is_supported    ? "builds and runs"
                                : "only emulated";
}

std::string status_of(const OnBoard&) {
  return has_board_tools() ? "only emulated, on QEMU" : "source only: no arm-none-eabi-gcc or no QEMU";
}

std::string status_of(const Simulator&) {
  return c_compiler_identity() ? "only simulated" : "source only: no C compiler";
}

std::string status_of(const OnGpu& runner) {
  const std::optional<Gpu> gpu = gpu_for(runner.architecture);
  return fmt::format("{}; assembled and emulated, {} run on hardware",
                     !has_nvcc() ? "source only: no nvcc"
                     : gpu       ? "builds and runs on " + gpu->name
                                 : "only emulated",
                     runner.architecture == "100a" ? "never" : "not yet");
}

}  // namespace

int targets_command(const Request&) {
  Table table{{{"target", "code for", "on this machine"}}, "<<<"};
  for (const Target& target : all_targets())
    table.rows.push_back(
        {target.name, target.summary, std::visit([](const auto& runner) { return status_of(runner); }, target.runner)});
  table.rows.push_back({"native", "this CPU", "means " + target_named("native").name});
  fmt::print("{}", table.text());
  return 0;
}

}  // namespace convmill
