#include <fmt/core.h>

#include "targets/arm64/texts.h"

namespace convmill::arm64 {
namespace {

/// glibc gives the capabilities to the resolver of an indirect function, which runs once, before any sanitizer or stack
/// guard is ready. Other systems are asked at each run.
constexpr std::string_view check_text = R"(
#if defined(__GLIBC__) && !defined(__UCLIBC__) && __has_attribute(no_stack_protector)
static int @no(void) {{ return 0; }}
static int @yes(void) {{ return 1; }}
static int (*@ask_cpu(uint64_t, const uint64_t *))(void) __asm__("@ask_cpu");
__attribute__((used, no_instrument_function, no_stack_protector, no_sanitize_address, no_sanitize_thread))
static int (*@ask_cpu(uint64_t hwcap, const uint64_t *more))(void) {{
  const uint64_t hwcap2 = hwcap >> 62 & 1 ? more[2] : 0;
  return (~hwcap & {0:#x}) == 0 && (~hwcap2 & {1:#x}) == 0 ? @yes : @no;
}}
static int @cpu_suits(void) __attribute__((ifunc("@ask_cpu")));
#elif defined(__linux__)
#include <sys/auxv.h>
static int @cpu_suits(void) {{ return (~getauxval(AT_HWCAP) & {0:#x}) == 0 && (~getauxval(AT_HWCAP2) & {1:#x}) == 0; }}
#elif defined(__APPLE__)
#include <sys/sysctl.h>
static int @cpu_suits(void) {{
  int has = 1; /* if the system is too old to say */
  size_t size = sizeof has;
  sysctlbyname("hw.optional.arm.{2}", &has, &size, NULL, 0);
  return has;
}}
#else
static int @cpu_suits(void) {{ return 1; }}
#endif
)";

}  // namespace

void add_cpu_check(Dialect& dialect, const Capabilities& needed) {
  dialect.prologue += fmt::format(check_text, needed.hwcap, needed.hwcap2, needed.apple);
  dialect.cpu_condition = "@cpu_suits()";
}

}  // namespace convmill::arm64
