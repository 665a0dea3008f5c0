#include "targets/gemmini/gemmini.h"

#include <fmt/core.h>

#include "support/files.h"
#include "targets/gemmini/commands.h"
#include "targets/gemmini/schedules.h"

namespace convmill::gemmini {
namespace {

bool is_max_pool(const graph::Graph&, const graph::Layer& layer) {
  const auto* op = std::get_if<graph::Pool2d>(&layer.head().op);
  return op != nullptr && op->kind == graph::Pool2d::Kind::max;
}

Simulator simulator_of(const Hardware& hardware) {
  Simulator simulator{"the Gemmini simulator",
                      {
#include "embedded/gemmini.inc"
                      }};
  simulator.files["sizes.c"] =
      fmt::format("#include \"gemsim.h\"\nconst struct gemsim_sizes simulator_sizes = {{{}, {}, {}}};\n", hardware.dim,
                  hardware.scratchpad_rows, hardware.accumulator_rows);
  return simulator;
}

}  // namespace

Target gemmini_target(const TargetOptions& options) {
  const Hardware hardware =
      options.description.empty() ? Hardware{} : Hardware::parse(options.description, read_file(options.description));
  return {.name = "gemmini",
          .summary = "RV64 with the Gemmini accelerator",
          .dialect = {.prologue = std::string{c_text::prologue},
                      .epilogue = std::string{c_text::epilogue},
                      .entry = "  GEMMINI_COMMAND(7, 0, 0); /* empties the accelerator's TLB */\n",
                      .cflags = {"-O2"}},
          .runner = simulator_of(hardware),
          .strategies = {{.name = "conv",
                          .suits = is_conv,
                          .build = std::bind_front(schedule_conv, hardware, options.requantizes)},
                         {.name = "pool", .suits = is_max_pool, .build = std::bind_front(schedule_max_pool, hardware)}},
          .configured = gemmini_target};
}

}  // namespace convmill::gemmini
