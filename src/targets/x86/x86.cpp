#include "targets/x86/x86.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <mutex>
#include <ranges>
#include <tuple>

#include "support/lists.h"
#include "targets/cpu/strategies.h"
#include "targets/x86/amx.h"
#include "targets/x86/processor.h"
#include "targets/x86/spelling.h"

namespace convmill::x86 {
namespace {

using enum DType;

/// One target.
struct Level {
  std::string name, summary;
  Extensions extensions;
  /// Whether some processors that run it have AVX-512 BF16.
  bool may_have_bfloat16 = false;
  Processor typical;

  bool has(std::string_view extension) const { return std::ranges::count(extensions, extension) > 0; }
};

const std::vector<Level>& levels() {
  static const Extensions avx512{"fma", "avx512f", "avx512bw", "avx512dq", "avx512vl"};
  static const std::vector<Level> all{
      {.name = "avx2", .summary = "x86-64 with AVX2 and FMA", .extensions = {"avx2", "fma"}},
      {.name = "avxvnni", .summary = "x86-64 with AVX-VNNI: Intel Core 12", .extensions = {"avx2", "fma", "avxvnni"}},
      {.name = "avx512bw", .summary = "x86-64 with AVX-512 F, BW, DQ and VL", .extensions = avx512},
      {.name = "avx512",
       .summary = "x86-64 with AVX-512 F, BW, DQ, VL and VNNI",
       .extensions = concatenated<std::string_view>({avx512, {"avx512vnni"}}),
       .may_have_bfloat16 = true},
      {.name = "amx",
       .summary = "x86-64 with AMX: Xeons since Sapphire Rapids",
       .extensions =
           concatenated<std::string_view>({avx512, {"avx512vnni", "avx512bf16", "amx-tile", "amx-int8", "amx-bf16"}}),
       .may_have_bfloat16 = true,
       .typical = {.l1_bytes = 48 << 10, .l2_bytes = 2 << 20}}};
  return all;
}

/// The rest of a cache is for what passes through it.
cpu::Core core_of(const Processor& processor) {
  return {.l1_bytes = processor.l1_bytes * 5 / 8,
          .l2_bytes = processor.l2_bytes * 5 / 16,
          .fetch_cycles = 1.6,
          .most_pixels = 10};
}

cpu::Isa table_of(const Level& level, const Processor& processor) {
  const bool is_wide = level.has("avx512f"), has_vnni = level.has("avxvnni") || level.has("avx512vnni");
  cpu::Isa isa{.name = level.name,
               .lanes = is_wide ? 16 : 8,
               .registers = is_wide ? 32 : 16,
               .memory = is_wide ? ir::Memory{"zmm", "__m512", "__m512i"} : ir::Memory{"ymm", "__m256", "__m256i"},
               .dots = {{.data = float32, .weights = float32},
                        {.data = int16, .weights = int16, .depth = 2, .working = has_vnni ? 1 : 2}},
               .scaling = ShortScaling::upper_half,
               .core = core_of(processor)};
  // Zen 4 and Intel's smaller cores issue one such product a cycle, and the cores that have AMX two.
  if (is_wide && !level.has("amx-tile")) isa.core.slowness = 1.6;
  if (has_vnni) {
    constexpr cpu::Dot vpdpbusd{.data = uint8, .weights = int8, .depth = 4};
    isa.dots.push_back(vpdpbusd);
    isa.dot_down = cpu::ColumnDot{.dot = vpdpbusd, .lanes = isa.lanes, .pixels = is_wide ? 14 : 7};
  }
  if (level.has("avx512bf16")) {
    isa.narrow_float = bfloat16;
    if (processor.has_quick_bfloat16) isa.dots.push_back({.data = bfloat16, .weights = bfloat16, .depth = 2});
  }
  return isa;
}

/// Scheduled kernels point at their instructions, so each table is kept.
const cpu::Isa& isa_of(const Level& level, const Processor& processor) {
  static std::mutex adding;
  static std::map<std::tuple<Extensions, Processor>, cpu::Isa> known;
  const std::scoped_lock lock{adding};
  const std::tuple key{level.extensions, processor};
  if (const auto found = known.find(key); found != known.end()) return found->second;
  cpu::Isa isa = cpu::with_instructions(table_of(level, processor), spell);
  if (level.has("amx-tile")) std::ranges::copy(amx_instructions(), std::back_inserter(isa.instructions));
  return known.emplace(key, std::move(isa)).first->second;
}

/// Both modes round to the nearest number and mask every exception, whatever the caller has chosen.
FloatMode mxcsr_modes() {
  constexpr uint32_t at_reset = 0x1f80, flush_to_zero = 0x8000, denormals_are_zeros = 0x40;
  const auto setting = [](uint32_t mode) {
    return fmt::format(R"(  const uint32_t own_mode = {:#x};
  uint32_t callers_mode;
  __asm__ __volatile__("stmxcsr %0\n\tldmxcsr %1" : "=m"(callers_mode) : "m"(own_mode) : "memory");
)",
                       mode);
  };
  return {.flush_subnormals = setting(at_reset | flush_to_zero | denormals_are_zeros),
          .keep_subnormals = setting(at_reset),
          .restore = "  __asm__ __volatile__(\"ldmxcsr %0\" : : \"m\"(callers_mode) : \"memory\");\n"};
}

Dialect dialect_for(const Extensions& extensions) {
  // gcc 12 takes the deliberately undefined vectors in its own AVX-512 header for mistakes.
  Dialect dialect{.prologue = R"(#include <string.h>

#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
)",
                  .epilogue = "#pragma GCC diagnostic pop\n",
                  .kernel_attributes = "__attribute__((noinline)) ",
                  .constant_attributes = "__attribute__((aligned(64))) ",
                  .cflags = {"-O2", "-ftree-vectorize"},
                  .float_mode = mxcsr_modes(),
                  .large_weights = WeightForm::binary};
  for (const std::string_view extension : extensions) dialect.cflags.push_back(fmt::format("-m{}", extension));
  add_cpu_check(dialect, extensions);
  return dialect;
}

Target make_target(const Level& plain, const Processor& processor, const TargetOptions& options) {
  // Not every such processor has bfloat16, so a model of that type gets it only on request.
  const bool in_bfloat16 = plain.may_have_bfloat16 && options.precision == Precision::bfloat16;
  Level level = plain;
  if (in_bfloat16 && !level.has("avx512bf16")) level.extensions.emplace_back("avx512bf16");
  // vdpbf16ps is the only product of vectors that takes its weights in 16 bits, so it is worth having for size too.
  Processor assumed = processor;
  assumed.has_quick_bfloat16 = in_bfloat16 && (processor.has_quick_bfloat16 || options.optimize != Optimize::speed);

  const cpu::Isa& isa = isa_of(level, assumed);
  Target target = level.has("amx-tile") ? amx_target(isa, options) : cpu::vector_target(isa, options);
  target.name = "x86-" + level.name;
  target.summary = level.summary;
  target.dialect = dialect_for(level.extensions);
  target.runner = OnHost{this_cpu_has(level.extensions)};
  target.configured = std::bind_front(make_target, plain, processor);
  if (in_bfloat16) target.precisions.push_back(Precision::bfloat16);
  return target;
}

}  // namespace

std::vector<Target> x86_targets() {
  std::vector<Target> targets;
  for (const Level& level : levels()) targets.push_back(make_target(level, level.typical, {}));
  return targets;
}

const std::optional<Target>& native_target() {
  static const std::optional<Target> target = []() -> std::optional<Target> {
    for (const Level& level : std::views::reverse(levels()))
      if (this_cpu_has(level.extensions)) return make_target(level, this_processor(), {});
    return {};
  }();
  return target;
}

}  // namespace convmill::x86
