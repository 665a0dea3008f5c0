#include "targets/arm64/arm64.h"

#include <fmt/core.h>

#include <array>

#include "targets/arm64/texts.h"
#include "targets/cpu/strategies.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace convmill::arm64 {
namespace {

using cpu::Dot;
using enum DType;

enum class Level : uint8_t { neon, dotprod, i8mm };

struct Architecture {
  const char *name, *summary, *march;
  /// The macro that says that a compiler may use its instructions.
  const char* feature;
  Capabilities needs;
  /// A typical core, as QEMU and llvm-mca name it.
  const char *emulated, *modelled;
};

/// Bits of Linux's AT_HWCAP and, for i8mm, AT_HWCAP2.
constexpr uint64_t asimddp = 1 << 20, asimdfhm = 1 << 23, i8mm = 1 << 13;
constexpr std::array<Architecture, 3> architectures{{
    {.name = "neon",
     .summary = "Armv8.0-A: Cortex-A53, A72",
     .march = "armv8-a",
     .feature = "__ARM_NEON",
     .emulated = "cortex-a53",
     .modelled = "cortex-a72"},
    {.name = "dotprod",
     .summary = "Armv8.2-A with SDOT: Cortex-A55, A76, Apple M1",
     .march = "armv8.2-a+dotprod",
     .feature = "__ARM_FEATURE_DOTPROD",
     .needs = {.hwcap = asimddp, .apple = "FEAT_DotProd"},
     .emulated = "cortex-a76",
     .modelled = "neoverse-n1"},
    {.name = "i8mm",
     .summary = "Armv8.6-A with SMMLA: Neoverse V1, V2, Apple M2",
     .march = "armv8.2-a+dotprod+i8mm+fp16fml",
     .feature = "__ARM_FEATURE_MATMUL_INT8",
     .needs = {.hwcap = asimddp | asimdfhm, .hwcap2 = i8mm, .apple = "FEAT_I8MM"},
     .emulated = "max,sve=off,sme=off,pauth=off",
     .modelled = "neoverse-v2"},
}};

bool this_cpu_has([[maybe_unused]] const Capabilities& needed) {
#if defined(__aarch64__) && defined(__linux__)
  return (~getauxval(AT_HWCAP) & needed.hwcap) == 0 && (~getauxval(AT_HWCAP2) & needed.hwcap2) == 0;
#else
  return false;
#endif
}

/// The costs are those in LLVM's models of the Cortex-A72, Neoverse N1 and Neoverse V2.
cpu::Isa table_of(Level level) {
  cpu::Isa isa{.name = architectures.at(static_cast<size_t>(level)).name,
               .lanes = 4,
               .registers = 32,
               .widest = 16,
               .memory = cpu::generic_memory,
               .narrow_float = float16,
               .scaling = ShortScaling::rounding_shift,
               // A Raspberry Pi 5 has 64 and 512 KiB of cache, and a Pi 4 has 32 KiB and a quarter of 1 MiB.
               .core = {.l1_bytes = level == Level::neon ? 20 << 10 : 40 << 10,
                        .l2_bytes = 160 << 10,
                        .fetch_cycles = 0.8,
                        .most_pixels = 12,
                        .spare_registers = 4}};
  constexpr Dot sdot{.data = int8, .weights = int8, .depth = 4};
  if (level == Level::i8mm) {
    isa.pair_memory = ir::Memory{"pairs", "@int_pairs", "@int_pairs"};
    isa.dots = {{.data = int8, .weights = int8, .depth = 8, .pixels = 2, .working = 2},
                {.data = uint8, .weights = int8, .depth = 4},
                {.data = float16, .weights = float16, .steps = 2}};
  }
  isa.dots.push_back({.data = float32, .weights = float32});
  isa.dots.push_back({.data = int16, .weights = int16, .steps = 2, .cost = level == Level::neon ? 1.0 : 2.0});
  if (level == Level::neon) {
    isa.dots.push_back({.data = int8, .weights = int8, .depth = 2, .steps = 2, .working = 5, .is_symmetric = true});
    isa.dot_down = cpu::ColumnDot{
        .dot = {.data = int8, .weights = int8, .steps = 4, .is_symmetric = true}, .lanes = 8, .pixels = 5};
  } else {
    isa.dots.push_back(sdot);
    isa.dot_down = cpu::ColumnDot{.dot = sdot, .lanes = 8, .pixels = 8};
  }
  return isa;
}

/// Before it has allocated registers, gcc moves a tile's loads so far ahead that the sums spill. So they do
/// when it keeps the pixels of one step for the next.
constexpr std::string_view includes = R"(#if !defined(__aarch64__) || !defined({}) || defined(__ARM_BIG_ENDIAN)
#error "This code is for little-endian {}. Build it with the manifest's cflags."
#endif
#ifndef __clang__
#pragma GCC push_options
#pragma GCC optimize("no-schedule-insns", "no-predictive-commoning")
#endif
#include <arm_neon.h>
)";

template <Level level>
Target level_target(const TargetOptions& options) {
  static const cpu::Isa isa = cpu::with_instructions(table_of(level), spell);
  const Architecture& architecture = architectures.at(static_cast<size_t>(level));
  Target target = cpu::vector_target(isa, options);
  target.name = "arm64-" + isa.name;
  target.summary = architecture.summary;
  target.dialect = cpu::generic_dialect(isa, fmt::format(includes, architecture.feature, architecture.summary),
                                        {"-O2", "-ftree-vectorize", fmt::format("-march={}", architecture.march)});
  target.dialect.prologue += prologue;
  target.dialect.large_weights = WeightForm::binary;
  if (level != Level::neon) add_cpu_check(target.dialect, architecture.needs);
  target.dialect.epilogue += "#ifndef __clang__\n#pragma GCC pop_options\n#endif\n";
  target.runner = OnHost{.is_supported = this_cpu_has(architecture.needs),
                         .cross = CrossTools{.compiler = {"aarch64-linux-gnu-gcc", "-static"},
                                             .launcher = {"qemu-aarch64", "-cpu", architecture.emulated},
                                             .machine = "QEMU",
                                             .packages = "gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user",
                                             .modelled_core = architecture.modelled}};
  target.configured = level_target<level>;
  // As on x86, a model of that type gets it only on request.
  if (options.precision == Precision::float16) target.precisions.push_back(Precision::float16);
  return target;
}

}  // namespace

std::vector<Target> arm64_targets() {
  return {level_target<Level::neon>({}), level_target<Level::dotprod>({}), level_target<Level::i8mm>({})};
}

}  // namespace convmill::arm64
