#include "targets/x86/x86.h"

#include "targets/x86/schedules.h"

#if defined(__x86_64__)
#define CONVMILL_CPU_HAS(feature) (__builtin_cpu_supports(feature) != 0)
#else
#define CONVMILL_CPU_HAS(feature) false
#endif

namespace convmill::x86 {
namespace {

bool is_reduction(const graph::Graph&, const graph::Layer& layer) {
  return std::holds_alternative<graph::Pool2d>(layer.head().op) || std::holds_alternative<graph::Mean>(layer.head().op);
}

bool is_elementwise(const graph::Graph&, const graph::Layer& layer) { return graph::is_elementwise(layer.head().op); }

Target make_target(const Isa& isa, std::string summary, std::vector<std::string> cflags, bool runs_here) {
  // gcc 12 takes the deliberately undefined vectors in its own AVX-512 header for mistakes.
  const Dialect dialect{.prologue = R"(#include <string.h>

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
                        .cflags = std::move(cflags)};
  return {.name = "x86-" + isa.name,
          .summary = std::move(summary),
          .dialect = dialect,
          .alignment = 64,
          .runs_here = runs_here,
          .instructions = isa.instructions,
          .strategies = {{"depthwise", is_depthwise, std::bind_front(schedule_depthwise, std::cref(isa))},
                         {"tiles", is_conv, std::bind_front(schedule_conv, std::cref(isa))},
                         {"reduction", is_reduction, std::bind_front(schedule_reduction, std::cref(isa))},
                         {"elementwise", is_elementwise, std::bind_front(schedule_elementwise, std::cref(isa))}}};
}

}  // namespace

Target avx2_target() {
  return make_target(avx2(), "x86-64 with AVX2 and FMA", {"-O2", "-ftree-vectorize", "-mavx2", "-mfma"},
                     CONVMILL_CPU_HAS("avx2") && CONVMILL_CPU_HAS("fma"));
}

Target avx512_target() {
  return make_target(
      avx512(), "x86-64 with AVX-512 F, BW, DQ, VL and VNNI",
      {"-O2", "-ftree-vectorize", "-mfma", "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mavx512vnni"},
      CONVMILL_CPU_HAS("avx512bw") && CONVMILL_CPU_HAS("avx512dq") && CONVMILL_CPU_HAS("avx512vl") &&
          CONVMILL_CPU_HAS("avx512vnni"));
}

}  // namespace convmill::x86
