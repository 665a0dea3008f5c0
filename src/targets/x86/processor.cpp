#include "targets/x86/processor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <tuple>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace convmill::x86 {
namespace {

/// An extension, with the place of its bit in CPUID, and the registers that the system must save for it, as in XCR0.
struct Extension {
  std::string_view name;
  uint32_t leaf, subleaf;
  char in_register;
  int bit;
  uint32_t state;
  /// Whether `__builtin_cpu_supports` knows it in every compiler that has its intrinsics.
  bool has_builtin = true;
};

constexpr uint32_t ymm_state = 0x06, zmm_state = 0xe6, tile_state = 0x60000;
constexpr std::array<Extension, 12> known_extensions{{{"fma", 1, 0, 'c', 12, ymm_state},
                                                      {"avx2", 7, 0, 'b', 5, ymm_state},
                                                      {"avxvnni", 7, 1, 'a', 4, ymm_state, false},
                                                      {"avx512f", 7, 0, 'b', 16, zmm_state},
                                                      {"avx512dq", 7, 0, 'b', 17, zmm_state},
                                                      {"avx512bw", 7, 0, 'b', 30, zmm_state},
                                                      {"avx512vl", 7, 0, 'b', 31, zmm_state},
                                                      {"avx512vnni", 7, 0, 'c', 11, zmm_state},
                                                      {"avx512bf16", 7, 1, 'a', 5, zmm_state},
                                                      {"amx-tile", 7, 0, 'd', 24, tile_state, false},
                                                      {"amx-int8", 7, 0, 'd', 25, tile_state, false},
                                                      {"amx-bf16", 7, 0, 'd', 22, tile_state, false}}};

/// The bits that must be set for some extensions.
struct RequiredBits {
  explicit RequiredBits(const Extensions& extensions) {
    for (const std::string_view name : extensions) {
      const Extension& extension = *std::ranges::find(known_extensions, name, &Extension::name);
      in_cpuid[{extension.leaf, extension.subleaf, extension.in_register}] |= 1U << extension.bit;
      in_xcr0 |= extension.state;
      have_builtins = have_builtins && extension.has_builtin;
    }
  }

  static constexpr uint32_t xgetbv_and_avx = 3U << 27;
  /// By leaf, subleaf and register.
  std::map<std::tuple<uint32_t, uint32_t, char>, uint32_t> in_cpuid{{{1, 0, 'c'}, xgetbv_and_avx}};
  uint32_t in_xcr0 = 0;
  bool have_builtins = true;
};

#ifdef __x86_64__
/// Zero for a leaf that the processor lacks.
uint32_t cpuid(uint32_t leaf, uint32_t subleaf, char in_register) {
  uint32_t a = 0, b = 0, c = 0, d = 0;
  __get_cpuid_count(leaf, subleaf, &a, &b, &c, &d);
  return std::array{a, b, c, d}.at(in_register - 'a');
}

uint32_t xcr0() {
  uint32_t low = 0, high = 0;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}
#else
uint32_t cpuid(uint32_t, uint32_t, char) { return 0; }
uint32_t xcr0() { return 0; }
#endif

/// The size of the first core's data cache at a level, as Linux gives it. Hybrid processors have cores of two kinds, so
/// CPUID's answer would depend on where the compiler happens to run.
std::optional<int64_t> cache_bytes(int level) {
  for (int index = 0;; ++index) {
    const std::string folder = fmt::format("/sys/devices/system/cpu/cpu0/cache/index{}/", index);
    int own_level = 0;
    int64_t kib = 0;
    std::string type;
    if (!(std::ifstream{folder + "level"} >> own_level) || !(std::ifstream{folder + "type"} >> type) ||
        !(std::ifstream{folder + "size"} >> kib))
      return {};
    if (own_level == level && type != "Instruction") return kib << 10;
  }
}

/// CPUID traps in a virtual machine, so a run pays for it only as a last resort. `__builtin_cpu_supports` reads a
/// variable of the compiler's run-time library; an indirect function needs neither that nor a variable of ours. Its
/// resolver runs before any sanitizer or stack guard is ready.
constexpr std::string_view check_text = R"(
#define @BASELINE __attribute__((target("no-sse3,no-bmi,no-bmi2")))
#define @CPUID(leaf, subleaf) __asm__ __volatile__("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(leaf), "c"(subleaf))
#if defined(__GLIBC__) && !defined(__UCLIBC__) && __has_attribute(no_stack_protector)
/* The loader asks the processor once, and binds @cpu_suits to the answer. */
@BASELINE static int @no(void) {{ return 0; }}
@BASELINE static int @yes(void) {{ return 1; }}
#if __has_attribute(disable_sanitizer_instrumentation)
__attribute__((disable_sanitizer_instrumentation))
#endif
static int (*@ask_cpu(void))(void) __asm__("@ask_cpu");
@BASELINE __attribute__((used, no_instrument_function, no_stack_protector, no_sanitize_address, no_sanitize_thread))
static int (*@ask_cpu(void))(void) {{
{once}}}
static int @cpu_suits(void) __attribute__((ifunc("@ask_cpu")));
#else
@BASELINE static int @cpu_suits(void) {{
{at_each_run}}}
#endif
#undef @CPUID
#undef @BASELINE
)";

/// Linux lets a process use the tiles' registers only once it has asked, which it need do on just one of its threads.
/// With no variable to remember that by, each run asks. The numbers are those of arch_prctl, ARCH_REQ_XCOMP_PERM and
/// XTILEDATA.
constexpr std::string_view tile_request_text = R"(
__attribute__((target("no-sse3,no-bmi,no-bmi2"))) static int @may_use_tiles(void) {
#ifdef __linux__
  long result = 158;
  __asm__ __volatile__("syscall" : "+a"(result) : "D"(0x1023L), "S"(18L) : "rcx", "r11", "memory");
  return result == 0;
#else
  return 1;
#endif
}
)";

/// Statements that return `no` or `yes`.
std::string cpuid_tests(const RequiredBits& bits, std::string_view no, std::string_view yes) {
  std::string text = fmt::format("  uint32_t a, b, c, d;\n  @CPUID(0, 0);\n  if (a < 7) return {};\n", no);
  for (const auto& [place, mask] : bits.in_cpuid) {
    const auto [leaf, subleaf, in_register] = place;
    text += fmt::format("  @CPUID({}, {});\n  if (~{} & {:#x}u) return {};\n", leaf, subleaf, in_register, mask, no);
  }
  return text + fmt::format(R"(  __asm__ __volatile__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
  return (a & {0:#x}) == {0:#x} ? {1} : {2};
)",
                            bits.in_xcr0, yes, no);
}

}  // namespace

bool this_cpu_has(const Extensions& extensions) {
  const RequiredBits bits{extensions};
  const auto are_set = [](const auto& entry) { return (~std::apply(cpuid, entry.first) & entry.second) == 0; };
  return std::ranges::all_of(bits.in_cpuid, are_set) && (~xcr0() & bits.in_xcr0) == 0;
}

void add_cpu_check(Dialect& dialect, const Extensions& extensions) {
  const RequiredBits bits{extensions};
  const std::string builtins = fmt::format("  __builtin_cpu_init();\n  return __builtin_cpu_supports(\"{}\");\n",
                                           fmt::join(extensions, "\") && __builtin_cpu_supports(\""));
  dialect.prologue += fmt::format(check_text, fmt::arg("once", cpuid_tests(bits, "@no", "@yes")),
                                  fmt::arg("at_each_run", bits.have_builtins ? builtins : cpuid_tests(bits, "0", "1")));
  dialect.cpu_condition = "@cpu_suits()";
  dialect.baseline_attributes = "__attribute__((target(\"no-sse3,no-bmi,no-bmi2\"))) ";
  if ((bits.in_xcr0 & tile_state) == 0) return;
  dialect.prologue += tile_request_text;
  dialect.cpu_condition += " && @may_use_tiles()";
}

Processor this_processor() {
  constexpr uint32_t start_of_authentic_amd = 0x68747541;
  // Some virtual machines report a made-up cache of 4 MiB, and the small cores of a hybrid share theirs.
  constexpr int64_t least_l2 = 256 << 10, most_l2 = 2 << 20, most_l1 = 64 << 10;
  const Processor typical;
  return {.l1_bytes = std::clamp(cache_bytes(1).value_or(typical.l1_bytes), typical.l1_bytes, most_l1),
          .l2_bytes = std::clamp(cache_bytes(2).value_or(typical.l2_bytes), least_l2, most_l2),
          .has_quick_bfloat16 = cpuid(0, 0, 'b') == start_of_authentic_amd};
}

}  // namespace convmill::x86
