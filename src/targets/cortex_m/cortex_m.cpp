#include "targets/cortex_m/cortex_m.h"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "emit/stack.h"
#include "targets/cortex_m/schedules.h"
#include "targets/cpu/small_cores.h"
#include "targets/cpu/strategies.h"

namespace convmill::cortex_m {
namespace {

struct Core {
  std::string name, summary;
  Isa isa;
  OnBoard board;
  /// What gcc 12 and clang call it, if not by its name.
  std::string cpu = name;
  /// The parts that a chip may leave out, in the compilers' words.
  std::vector<std::string> options;
};

/// The first few are the targets that `convmill targets` lists.
constexpr size_t listed_cores = 5;
const std::vector<Core>& cores() {
  using enum OnBoard::Pipeline;
  static const OnBoard an385{"mps2-an385", {}, 0, 0x400, 0x20000000}, an386{"mps2-an386", {}, 0, 0x400, 0x20000000, m4},
      an500{"mps2-an500", {}, 0, 0x400, 0x20000000}, an505{"mps2-an505", {}, 0x10000000, 0x10000400, 0x38000000},
      an547{"mps3-an547", {}, 0, 0x60000000, 0x21000000}, timed_an547{"mps3-an547", {}, 0, 0x60000000, 0x21000000, m55};
  static const std::vector<std::string> of_v8{"nodsp", "nofp"}, of_v8_1{"nodsp", "nofp", "nomve", "nomve.fp"};
  static const std::vector<Core> all{
      {"cortex-m0", "Cortex-M0, M0+, M3 and M23", Isa::thumb, an385},
      {"cortex-m4", "Cortex-M4", Isa::dsp, an386, "cortex-m4", {"nofp"}},
      {"cortex-m7", "Cortex-M7", Isa::dsp, an500, "cortex-m7", {"nofp", "nofp.dp"}},
      {"cortex-m33", "Cortex-M33 with the DSP extension", Isa::dsp, an505, "cortex-m33", of_v8},
      {"cortex-m55", "Cortex-M55 and M85, with Helium", Isa::helium, timed_an547, "cortex-m55", of_v8_1},
      {"cortex-m0plus", "Cortex-M0+", Isa::thumb, an385},
      {"cortex-m1", "Cortex-M1", Isa::thumb, an385},
      {"cortex-m3", "Cortex-M3", Isa::thumb, an385},
      {"cortex-m23", "Cortex-M23", Isa::thumb, an505},
      {"cortex-m35p", "Cortex-M35P", Isa::dsp, an505, "cortex-m35p", of_v8},
      {"cortex-m52", "Cortex-M52", Isa::helium, an547, "cortex-m55", of_v8_1},
      {"cortex-m85", "Cortex-M85", Isa::helium, an547, "cortex-m55", of_v8_1}};
  return all;
}

/// The core with a name such as "cortex-m33+nodsp+nofp".
std::optional<Core> core_named(const std::string& name) {
  std::istringstream parts{name == "cortex-m0+" ? "cortex-m0plus" : name};
  std::string part;
  std::getline(parts, part, '+');
  const auto plain = std::ranges::find(cores(), part, &Core::name);
  if (plain == cores().end()) return {};
  Core core = *plain;
  bool has_fpu = core.isa != Isa::thumb;
  while (std::getline(parts, part, '+')) {
    if (std::ranges::count(core.options, part) == 0) return {};
    core.name += '+' + part;
    core.cpu += '+' + part;
    if (part == "nodsp") core.isa = Isa::thumb;
    if (part == "nomve") core.isa = std::min(core.isa, Isa::dsp);
    has_fpu = has_fpu && part != "nofp";
  }
  if (has_fpu && core.isa != Isa::helium) core.board.flags = {"-mfloat-abi=hard"};
  return core;
}

/// Stops a build for a core that lacks the kernels' instructions.
std::string check_of(const Core& core) {
  const char* needs = core.isa == Isa::helium ? R"(#elif !defined(__ARM_FEATURE_MVE)
#error "This code needs Helium. Build it with -mfloat-abi=softfp or hard for a core that has that, or give convmill your -mcpu as its target."
)"
                      : core.isa == Isa::dsp  ? R"(#elif !defined(__ARM_FEATURE_DSP)
#error "This code needs the DSP extension, which the core that it is being built for lacks. Give convmill your -mcpu as its target."
)"
                                              : "";
  return fmt::format(R"(#if !defined(__thumb__) || defined(__ARM_BIG_ENDIAN)
#error "This code is for a little-endian {}: build it with the manifest's cflags."
{}#endif
)",
                     core.name, needs);
}

Dialect dialect_of(const Core& core) {
  Dialect dialect{.prologue = "#include <string.h>\n\n" + check_of(core) + R"(
/* The micro-kernels are all assembly. They take their arguments in r0 to r3, so the compiler must put no canary, hook
   or counter in front of them. */
#if __has_attribute(no_stack_protector)
#define @UNGUARDED no_stack_protector
#else
#define @UNGUARDED optimize("no-stack-protector")
#endif
#if __has_attribute(no_sanitize_coverage)
#define @UNCOUNTED no_profile_instrument_function, no_sanitize_coverage
#elif __has_attribute(no_profile_instrument_function)
#define @UNCOUNTED no_profile_instrument_function
#else
#define @UNCOUNTED
#endif
#define @NAKED __attribute__((naked, noinline, no_instrument_function, @UNGUARDED, @UNCOUNTED))
#define @UNUSED __attribute__((unused))
)",
                  .epilogue = "#undef @NAKED\n#undef @UNCOUNTED\n#undef @UNGUARDED\n#undef @UNUSED\n",
                  .kernel_attributes = "__attribute__((noinline)) ",
                  .constant_attributes = "@PLACED ",
                  .cflags = {"-O2", "-mcpu=" + core.cpu, "-mthumb"}};
  if (core.isa == Isa::helium) {
    dialect.prologue += helium_prologue();
    dialect.epilogue += "#undef @INLINE\n";
    dialect.cflags.emplace_back("-mfloat-abi=hard");
  }
  dialect.has_arm_dsp = core.isa != Isa::thumb;
  // A fused multiply-add takes 3 cycles on the M4, and the two steps apart take 2.
  if (core.name == "cortex-m4") dialect.cflags.emplace_back("-ffp-contract=off");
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

/// The registers to save include the FPU's, and the integer callees the micro-kernels.
constexpr FrameSizes frame_sizes{.saved = 40 + 64, .caller = 96, .integer_callee = 144, .float_callee = 320};

CodeSizes code_sizes_of(Isa isa) {
  return {.assembly_line = isa == Isa::thumb ? 2 : 4,
          .operation = isa == Isa::helium ? 4 : 3,
          .loop_copies = 8,
          .loop_growth = isa == Isa::helium ? 400 : 300,
          .constant_alignment = 8,
          .links_library = true};
}

template <class... Ops>
bool is_integer(const graph::Graph& graph, const graph::Layer& layer) {
  const DType dtype = graph.type(layer.head().inputs[0]).dtype;
  return graph::is_any<Ops...>(layer.head().op) &&
         (dtype == DType::int8 || dtype == DType::uint8 || dtype == DType::int16);
}

bool is_integer_mean(const graph::Graph& graph, const graph::Layer& layer) {
  const auto* op = std::get_if<graph::Mean>(&layer.head().op);
  return op != nullptr && !op->axes.empty() && op->axes.back() - op->axes.front() + 1 == std::ssize(op->axes) &&
         is_integer<graph::Mean>(graph, layer);
}

bool is_float_conv(const graph::Graph& graph, const graph::Layer& layer) {
  return is_conv(graph, layer) && graph.type(layer.head().inputs[0]).dtype == DType::float32;
}

bool has_one_expression(const graph::Graph&, const graph::Layer& layer) {
  return graph::is_elementwise(layer.head().op) || graph::is_any<graph::Bilinear, graph::Gather>(layer.head().op);
}

/// 3 pixels by 4 channels, with their 7 operands, leave a C compiler room in the FPU's 32 registers.
Scheduled schedule_float_tiles(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  const int64_t pixels = machine.isa == Isa::thumb || machine.aim == Optimize::flash ? 1 : 3;
  Scheduled result = cpu::schedule_small_tiles(
      {.pixels = pixels, .channels = 4, .scratch_bytes = machine.preload_bytes()}, graph, layer);
  result.fallback = result.remarks.scalar =
      "the micro-kernels multiply integers, so its tiles are left to the C compiler and the FPU";
  return result;
}

std::vector<Strategy> strategies_of(const Machine& machine) {
  const auto on = [&](auto schedule) { return std::bind_front(schedule, machine); };
  std::vector<Strategy> all;
  if (machine.isa != Isa::thumb) {
    all = {
        {"pool", is_integer<graph::Pool2d>, on(schedule_pool)},
        {"mean", is_integer_mean, on(schedule_mean)},
        {"copy", is_integer<graph::Pad, graph::Concat, graph::Gather, graph::Reshape, graph::Copy>, on(schedule_copy)}};
  }
  if (machine.isa == Isa::helium) {
    // 6 of the 8 registers hold sums, and the others weights.
    const cpu::SmallTile tile{
        .pixels = 3, .channels = 8, .vectors = &helium(), .scratch_bytes = machine.preload_bytes()};
    all.push_back({"float vectors", is_float_conv, std::bind_front(cpu::schedule_small_tiles, tile)});
    all.push_back({"patches", is_channelwise, on(schedule_patches)});
    all.push_back({"softmax", is_integer<graph::Softmax>, on(schedule_softmax)});
    all.push_back({"sigmoid", is_integer<graph::Sigmoid>, schedule_sigmoid});
    for (const Strategy& shared : cpu::vector_target(helium(), {}).strategies)
      if (shared.name == "rows" || shared.name == "reduction") all.push_back(shared);
  }
  all.insert(all.end(), {{"float tiles", is_float_conv, on(schedule_float_tiles)},
                         {"planes", is_channelwise, on(schedule_planes)},
                         {"windows", is_conv, on(schedule_windows)},
                         {"elements", has_one_expression, on(schedule_elements)}});
  return all;
}

Target core_target(const Core& core, const TargetOptions& options) {
  const Machine machine{core.isa, options.optimize};
  return {
      .name = core.name,
      .summary = core.summary,
      .dialect = dialect_of(core),
      .alignment = 8,
      .runner = core.board,
      .instructions = core.isa == Isa::helium ? std::span{helium().instructions} : std::span<const ir::Instruction>{},
      .strategies = strategies_of(machine),
      .configured = std::bind_front(core_target, core),
      .stack_bytes = [](const ir::Kernel& kernel) { return stack_bound(frame_sizes, kernel); },
      .chain_costs = chain_costs(machine),
      .code_sizes = code_sizes_of(core.isa)};
}

}  // namespace

std::optional<Target> cortex_m_target(const std::string& name) {
  const std::optional<Core> core = core_named(name);
  return core ? std::optional{core_target(*core, {})} : std::nullopt;
}

std::vector<Target> cortex_m_targets() {
  std::vector<Target> targets;
  for (const Core& core : std::span{cores()}.first(listed_cores)) targets.push_back(cortex_m_target(core.name).value());
  return targets;
}

}  // namespace convmill::cortex_m
