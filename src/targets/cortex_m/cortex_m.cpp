#include "targets/cortex_m/cortex_m.h"

#include <fmt/core.h>

#include "targets/cortex_m/schedules.h"
#include "targets/cortex_m/stack.h"

namespace convmill::cortex_m {
namespace {

struct Core {
  const char *name, *summary;
  Isa isa;
};
constexpr Core m0{"cortex-m0", "Cortex-M0, M0+, M3 and M23", Isa::thumb}, m4{"cortex-m4", "Cortex-M4", Isa::dsp},
    m7{"cortex-m7", "Cortex-M7", Isa::dsp}, m33{"cortex-m33", "Cortex-M33 with the DSP extension", Isa::dsp},
    m55{"cortex-m55", "Cortex-M55 and M85, with Helium", Isa::helium};

Dialect dialect_of(const Core& core) {
  const char* feature = core.isa == Isa::helium ? "__ARM_FEATURE_MVE"
                        : core.isa == Isa::dsp  ? "__ARM_FEATURE_DSP"
                                                : "__thumb__";
  Dialect dialect{.prologue = fmt::format(R"(#include <string.h>

#if !defined({}) || defined(__ARM_BIG_ENDIAN)
#error "This code is for a little-endian {}: build it with the manifest's cflags."
#endif

/* The micro-kernels are all assembly. They take their arguments in r0 to r3. */
#define @NAKED __attribute__((naked, noinline))
#define @UNUSED __attribute__((unused))
)",
                                          feature, core.summary),
                  .epilogue = "#undef @NAKED\n#undef @UNUSED\n",
                  .kernel_attributes = "__attribute__((noinline)) ",
                  .constant_attributes = "@PLACED ",
                  .cflags = {"-O2", fmt::format("-mcpu={}", core.name), "-mthumb"}};
  if (core.isa == Isa::helium) dialect.cflags.emplace_back("-mfloat-abi=hard");
  // A fused multiply-add takes 3 cycles on the M4, and the two steps apart take 2.
  if (&core == &m4) dialect.cflags.emplace_back("-ffp-contract=off");
  dialect.constants_prologue = R"(
/* Define this as the name of a linker section, in quotes, to put the constants there. */
#ifdef @WEIGHTS_SECTION
#define @PLACED __attribute__((aligned(4), section(@WEIGHTS_SECTION)))
#else
#define @PLACED __attribute__((aligned(4)))
#endif
)";
  dialect.constants_epilogue = "\n#undef @PLACED\n";
  return dialect;
}

OnBoard board_of(const Core& core) {
  const std::vector<std::string> hard{"-mfloat-abi=hard"};
  if (&core == &m0) return {"mps2-an385", {}, 0, 0x400, 0x20000000};
  if (&core == &m4) return {"mps2-an386", hard, 0, 0x400, 0x20000000, OnBoard::Pipeline::m4};
  if (&core == &m7) return {"mps2-an500", hard, 0, 0x400, 0x20000000};
  if (&core == &m33) return {"mps2-an505", hard, 0x10000000, 0x10000400, 0x38000000};
  return {"mps3-an547", {}, 0, 0x60000000, 0x21000000, OnBoard::Pipeline::m55};
}

std::vector<Strategy> strategies_of(Isa isa, Optimize optimize) {
  const auto on = [&](auto schedule) { return std::bind_front(schedule, Machine::of(isa, optimize)); };
  std::vector<Strategy> all;
  if (isa != Isa::thumb)
    all = {{"pool", is_integer_pool, on(schedule_pool)}, {"mean", is_integer_mean, on(schedule_mean)}};
  if (isa != Isa::thumb && optimize != Optimize::flash) all.push_back({"floats", is_float_conv, schedule_floats});
  if (isa == Isa::helium) all.push_back({"patches", is_channelwise, on(schedule_patches)});
  all.insert(all.end(), {{"planes", is_channelwise, on(schedule_planes)},
                         {"windows", is_conv, on(schedule_conv)},
                         {"add", is_addition, on(schedule_addition)}});
  return all;
}

template <const Core& core>
Target core_target(const TargetOptions& options) {
  return {.name = core.name,
          .summary = core.summary,
          .dialect = dialect_of(core),
          .alignment = 8,
          .runner = board_of(core),
          .strategies = strategies_of(core.isa, options.optimize),
          .configured = core_target<core>,
          .stack_bytes = stack_bound};
}

}  // namespace

std::vector<Target> cortex_m_targets() {
  return {core_target<m0>({}), core_target<m4>({}), core_target<m7>({}), core_target<m33>({}), core_target<m55>({})};
}

}  // namespace convmill::cortex_m
