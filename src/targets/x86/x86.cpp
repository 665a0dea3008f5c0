#include "targets/x86/x86.h"

#include "targets/cpu/strategies.h"
#include "targets/x86/cpu_check.h"
#include "targets/x86/spelling.h"

#ifdef __x86_64__
#define CONVMILL_CPU_HAS(feature) (__builtin_cpu_supports(feature) != 0)
#else
#define CONVMILL_CPU_HAS(feature) false
#endif

namespace convmill::x86 {
namespace {

Target make_target(const cpu::Isa& isa, const TargetOptions& options, std::string summary,
                   std::vector<std::string> cflags, bool is_supported) {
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
                        .cflags = std::move(cflags),
                        .large_weights = WeightForm::binary};
  Target target = cpu::vector_target(isa, options);
  target.name = "x86-" + isa.name;
  target.summary = std::move(summary);
  target.dialect = dialect;
  target.runner = OnHost{is_supported};
  target.configured = is_avx512(isa) ? avx512_target : avx2_target;
  return target;
}

}  // namespace

Target avx2_target(const TargetOptions& options) {
  Target target =
      make_target(avx2(), options, "x86-64 with AVX2 and FMA", {"-O2", "-ftree-vectorize", "-mavx2", "-mfma"},
                  CONVMILL_CPU_HAS("avx2") && CONVMILL_CPU_HAS("fma"));
  add_cpu_check(target.dialect);
  return target;
}

Target avx512_target(const TargetOptions& options) {
  const bool in_bfloat16 = options.precision == Precision::bfloat16;
  Target target = make_target(
      in_bfloat16 ? avx512_bf16() : avx512(), options, "x86-64 with AVX-512 F, BW, DQ, VL and VNNI",
      {"-O2", "-ftree-vectorize", "-mfma", "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mavx512vnni"},
      CONVMILL_CPU_HAS("avx512bw") && CONVMILL_CPU_HAS("avx512dq") && CONVMILL_CPU_HAS("avx512vl") &&
          CONVMILL_CPU_HAS("avx512vnni") && (!in_bfloat16 || CONVMILL_CPU_HAS("avx512bf16")));
  // Not every such processor has bfloat16, so a model of that type gets it only on request.
  if (in_bfloat16) {
    target.precisions.push_back(Precision::bfloat16);
    target.dialect.cflags.emplace_back("-mavx512bf16");
  }
  add_cpu_check(target.dialect);
  return target;
}

}  // namespace convmill::x86
