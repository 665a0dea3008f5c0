#include "targets/x86/cpu_check.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

namespace convmill::x86 {
namespace {

/// An extension, with the place of its bit in CPUID, and the registers that the system must save for it, as in XCR0.
struct Extension {
  std::string_view name;
  int leaf, subleaf;
  char in_register;
  int bit;
  uint32_t state;
};

constexpr uint32_t ymm_state = 0x06, zmm_state = 0xe6;
constexpr std::array<Extension, 8> extensions{{{"fma", 1, 0, 'c', 12, ymm_state},
                                               {"avx2", 7, 0, 'b', 5, ymm_state},
                                               {"avx512f", 7, 0, 'b', 16, zmm_state},
                                               {"avx512dq", 7, 0, 'b', 17, zmm_state},
                                               {"avx512bw", 7, 0, 'b', 30, zmm_state},
                                               {"avx512vl", 7, 0, 'b', 31, zmm_state},
                                               {"avx512vnni", 7, 0, 'c', 11, zmm_state},
                                               {"avx512bf16", 7, 1, 'a', 5, zmm_state}}};

/// CPUID traps in a virtual machine, so no run may pay for it. `__builtin_cpu_supports` reads a variable of the
/// compiler's run-time library; an indirect function needs neither that nor a variable of ours. Its resolver runs
/// before any sanitizer or stack guard is ready.
constexpr std::string_view check_text = R"(
#define @BASELINE __attribute__((target("no-sse3,no-bmi,no-bmi2")))
#if defined(__GLIBC__) && !defined(__UCLIBC__) && __has_attribute(no_stack_protector)
/* The loader asks the processor once, and binds @cpu_suits to the answer. */
#define @CPUID(leaf, subleaf) __asm__ __volatile__("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(leaf), "c"(subleaf))
@BASELINE static int @no(void) {{ return 0; }}
@BASELINE static int @yes(void) {{ return 1; }}
#if __has_attribute(disable_sanitizer_instrumentation)
__attribute__((disable_sanitizer_instrumentation))
#endif
static int (*@ask_cpu(void))(void) __asm__("@ask_cpu");
@BASELINE __attribute__((used, no_instrument_function, no_stack_protector, no_sanitize_address, no_sanitize_thread))
static int (*@ask_cpu(void))(void) {{
  uint32_t a, b, c, d;
  @CPUID(0, 0);
  if (a < 7) return @no;
{tests}  __asm__ __volatile__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
  return (a & {state:#x}) == {state:#x} ? @yes : @no;
}}
static int @cpu_suits(void) __attribute__((ifunc("@ask_cpu")));
#undef @CPUID
#else
@BASELINE static int @cpu_suits(void) {{
  __builtin_cpu_init();
  return {supported};
}}
#endif
#undef @BASELINE
)";

}  // namespace

void add_cpu_check(Dialect& dialect) {
  constexpr uint32_t xgetbv_and_avx = 3U << 27;
  std::map<std::tuple<int, int, char>, uint32_t> masks{{{1, 0, 'c'}, xgetbv_and_avx}};
  uint32_t state = 0;
  std::vector<std::string> supported;
  for (const Extension& extension : extensions) {
    if (std::ranges::count(dialect.cflags, fmt::format("-m{}", extension.name)) == 0) continue;
    masks[{extension.leaf, extension.subleaf, extension.in_register}] |= 1U << extension.bit;
    state |= extension.state;
    supported.push_back(fmt::format("__builtin_cpu_supports(\"{}\")", extension.name));
  }
  std::string tests;
  for (const auto& [place, mask] : masks) {
    const auto [leaf, subleaf, in_register] = place;
    tests += fmt::format("  @CPUID({}, {});\n  if (~{} & {:#x}u) return @no;\n", leaf, subleaf, in_register, mask);
  }
  dialect.prologue += fmt::format(check_text, fmt::arg("tests", tests), fmt::arg("state", state),
                                  fmt::arg("supported", fmt::format("{}", fmt::join(supported, " && "))));
  dialect.cpu_condition = "@cpu_suits()";
  dialect.baseline_attributes = "__attribute__((target(\"no-sse3,no-bmi,no-bmi2\"))) ";
}

}  // namespace convmill::x86
