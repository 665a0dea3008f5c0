#include <fmt/core.h>
#include <gmock/gmock.h>

#include "driver/board.h"
#include "support/error.h"
#include "support/files.h"
#include "targets/registry.h"
#include "targets/target.h"

namespace convmill {
namespace {

/// Assembly whose cost was counted by hand from the rules in docs/cortex-m.md. r4 points at a buffer.
struct Counted {
  std::string code;
  int64_t instructions, m4_cycles, m55_cycles;
};

/// Adds 1 + 100 * 2 instructions, which with 99 refills take 300 cycles.
std::string hundred_times(const std::string& body) { return "movs r0, #100; 1: " + body + "; subs r0, #1; bne 1b"; }

std::vector<Counted> counted_on(const std::string& target) {
  std::vector<Counted> cases{
      {"", 0, 0, 0},
      {hundred_times(""), 201, 300, 300},
      // M4: 2 + 1 + 1 for the loads, and 1 for the store. M55: 1 each.
      {hundred_times("ldr r1, [r4]; ldr r2, [r4, #4]; ldr r3, [r4, #8]; str r1, [r4]"), 601, 800, 700},
      // M4: twice 1 + 4. M55: twice 4 / 2.
      {"push {r0-r3}; pop {r0-r3}", 2, 10, 4},
      // M4: 1, then 2, and 1 more for the fresh address.
      {"mov r1, r4; ldr r2, [r1]", 2, 4, 2}};
  if (target == "cortex-m0") return cases;
  // M4: LDRD 3 and two MACs, and each refill is 1 longer since its target straddles a word. M55: 1, a wait, two MACs.
  cases.push_back({hundred_times("ldrd r1, r2, [r4]; smlad r3, r1, r2, r3; smlad r3, r2, r1, r3"), 501, 899, 700});
  // The skipped instruction counts. On the M4, IT folds into the 16-bit comparison.
  cases.push_back({"cmp r0, r0; ite eq; moveq r1, #1; movne r1, #2", 4, 3, 4});
  // M4: 2 + 1, and 1 more for the half-aligned word and 2 for the odd one.
  cases.push_back({"ldr r1, [r4, #2]; ldr r2, [r4, #1]", 2, 6, 2});
  if (target == "cortex-m4") return cases;
  // The load and the MAC overlap, and the loop's end is free. MACs alone share one pipe.
  cases.push_back(
      {"movw r0, #1590; dlstp.8 lr, r0; 1: vldrb.8 q0, [r4]; vmlava.s8 r2, q0, q1; letp lr, 1b", 302, 0, 202});
  cases.push_back(
      {"movs r0, #100; dls lr, r0; 1: vmlava.s8 r2, q0, q1; vmlava.s8 r12, q0, q1; le lr, 1b", 302, 0, 401});
  return cases;
}

/// One assembly statement holds both marks, so that the compiler can put nothing between them.
std::vector<meter::Cost> costs_of(const std::string& target, const std::vector<Counted>& cases) {
  std::string source = "static unsigned buffer[1024];\nint main(void) {\nregister void *r4 __asm__(\"r4\") = buffer;\n";
  for (const Counted& each : cases) {
    source +=
        fmt::format(R"(__asm__ volatile(".syntax unified; .balign 16; bl meter_begin; {}; bl meter_end" : "+r"(r4))"
                    R"( : : "r0", "r1", "r2", "r3", "r12", "lr", "cc", "memory");)",
                    each.code);
  }
  const TemporaryFolder folder;
  write_files(folder.path(), {{"main.c", source + "return 0; }\n"}});
  std::vector<std::string> arguments = target_named(target).dialect.cflags;
  arguments.emplace_back("main.c");
  Board::of(target).link(folder.path(), arguments);
  return Board::of(target).measure(folder.path());
}

TEST(Meter, AgreesWithCountsByHand) {
  for (const std::string target : {"cortex-m0", "cortex-m4", "cortex-m55"}) {
    const std::vector<Counted> cases = counted_on(target);
    const std::vector<meter::Cost> costs = costs_of(target, cases);
    ASSERT_EQ(costs.size(), cases.size());
    for (size_t k = 0; k < cases.size(); ++k) {
      const int64_t cycles = target == "cortex-m4"    ? cases[k].m4_cycles
                             : target == "cortex-m55" ? cases[k].m55_cycles
                                                      : 0;
      EXPECT_EQ(std::pair(costs[k].instructions, costs[k].cycles), std::pair(cases[k].instructions, cycles))
          << target << ": " << cases[k].code;
    }
  }
}

TEST(Meter, ChargesForEachLineThatFlashMustFetch) {
  const std::vector<meter::Cost> costs =
      costs_of("cortex-m4", {{hundred_times(".rept 500; nop; .endr")},
                             {hundred_times(".rept 520; nop; .endr")},
                             {"movs r1, #0; movt r1, #1; " + hundred_times("ldr r2, [r1], #4")}});
  const auto lines = [&](size_t k) {
    return (costs.at(k).cycles_from_flash - costs.at(k).cycles) / meter::wait_states;
  };
  EXPECT_EQ(lines(0), 64);      // 4 + 2 + 1,000 + 6 + 4 bytes, fetched once
  EXPECT_EQ(lines(1), 6600);    // 66 lines do not fit, so every pass fetches them all
  EXPECT_EQ(lines(2), 2 + 25);  // the code, and 400 bytes of constants
}

TEST(Meter, ReportsFaults) {
  const auto fault = [](const char* target, const char* code, const char* message) {
    EXPECT_THAT([&] { costs_of(target, {{code}}); },
                testing::ThrowsMessage<InternalError>(testing::HasSubstr(message)));
  };
  fault("cortex-m4", "1: push {r0-r7}; bl 2f; b 1b; 2: push {lr}; pop {pc}", "stack overflow");
  fault("cortex-m0", "adds r1, r4, #1; ldr r0, [r1]", "CFSR 0x01000000");  // unaligned
}

}  // namespace
}  // namespace convmill
