#include "cudasim/bench.h"

namespace convmill {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using Warps = WithNvcc;

/// Gives the emulator's report, or "wrong result", or nothing.
std::string product_on(Bench& bench, const char* kernel, Element element, Plant plant) {
  constexpr int steps = 3;
  const int64_t depth = steps * (element == Element::s8 ? 128 : element == Element::tf32 ? 32 : 64);
  const Array rows = small_numbers(element, {80, depth}, 0);
  Array expected{sum_type(element), {64, 16}};
  const uint64_t out = Bench::upload(expected);
  for (int64_t at = 0; at < expected.size(); ++at)
    for (int64_t k = 0; k < depth; ++k)
      expected.set_real(at, expected.real(at) + rows.real(at / 16 * depth + k) * rows.real((64 + at % 16) * depth + k));
  std::string report = bench.launch(kernel, {1, 128}, Bench::upload(rows), out, steps, element, plant);
  return report.empty() && Bench::download(out, expected.dtype(), expected.shape()) != expected ? "wrong result"
                                                                                                : report;
}

std::string product_with(const char* kernel, Plant plant, uint64_t seed = 0) {
  Bench bench{"warp.cu", "80", {.seed = seed}};
  return product_on(bench, kernel, Element::f16, plant);
}

TEST_F(Warps, MultiplyInEveryType) {
  for (const Element element : all_elements) {
    Bench bench{"warp.cu", "80"};
    EXPECT_EQ(product_on(bench, "pipelined", element, Plant::none), "");
    const cudasim::Counters counters = bench.device.take_counters();
    EXPECT_EQ(counters.main_loops.mmas, 4 * 3 * 4 * 2);
    EXPECT_EQ(counters.all.bank_conflicts, 0);
    EXPECT_LT(counters.main_loops.instructions, counters.all.instructions);
  }
  EXPECT_EQ(product_with("with_wmma", Plant::none), "");
}

TEST_F(Warps, PlantedFaultsAreCaughtInAnyOrderOfWarps) {
  for (uint64_t seed = 0; seed < 3; ++seed) {
    const auto with = [&](Plant plant) { return product_with("pipelined", plant, seed); };
    EXPECT_THAT(with(Plant::no_barrier), HasSubstr("race"));
    EXPECT_THAT(with(Plant::no_wait),
                AllOf(HasSubstr("race"), HasSubstr("cp.async, not yet waited for"), HasSubstr("ldmatrix")));
    EXPECT_THAT(with(Plant::early_release), HasSubstr("race"));
    EXPECT_EQ(with(Plant::wrong_swizzle), "wrong result");
    EXPECT_THAT(with(Plant::misaligned), HasSubstr("misaligned"));
    EXPECT_THAT(with(Plant::past_global),
                AllOf(HasSubstr("out of bounds"), HasSubstr("offset 30720 of an allocation")));
    EXPECT_THAT(with(Plant::past_shared), AllOf(HasSubstr("out of bounds"), HasSubstr("shared memory")));
    EXPECT_THAT(with(Plant::divergent), HasSubstr("only some lanes"));
    EXPECT_THAT(with(Plant::unknown_instruction), AllOf(HasSubstr("does not know"), HasSubstr("sad.u32")));
    EXPECT_THAT(product_with("with_wmma", Plant::no_barrier, seed), HasSubstr("race"));
    EXPECT_THAT(product_with("with_wmma", Plant::misaligned, seed), HasSubstr("misaligned"));
  }
}

TEST_F(Warps, AnUnswizzledTileHasBankConflictsInTheMainLoop) {
  Bench bench{"warp.cu", "80"};
  EXPECT_EQ(product_on(bench, "pipelined", Element::f16, Plant::no_swizzle), "");
  // Each of the 4 matrices of each ldmatrix takes 8 passes where 1 would do.
  EXPECT_EQ(bench.device.take_counters().main_loops.bank_conflicts, 4 * 3 * 4 * 2 * 4 * 7);
}

TEST_F(Warps, CountBanksAndSectors) {
  Bench bench{"warp.cu", "80"};
  const uint64_t values = Bench::upload({DType::int32, {2048}}), out = Bench::upload({DType::int32, {32}});
  for (const auto& [stride, conflicts, sectors] :
       {std::array{0, 0, 1}, {1, 0, 4}, {2, 1, 8}, {32, 31, 32}, {33, 0, 32}}) {
    ASSERT_EQ(bench.launch("strided", {1, 32, 8192}, values, out, stride), "");
    const cudasim::Tally tally = bench.device.take_counters().all;
    EXPECT_EQ(tally.bank_conflicts, conflicts) << stride;
    EXPECT_EQ(tally.global_transactions, sectors + 4) << stride;
  }
}

TEST_F(Warps, ShuffleVoteAndAddAtomically) {
  Bench bench{"warp.cu", "80"};
  Array values{DType::int32, {2, 64}};
  for (int64_t at = 0; at < values.size(); ++at) values.set_integer(at, at);
  const uint64_t in = Bench::upload(values), out = Bench::upload({DType::int32, {2}});
  ASSERT_EQ(bench.launch("reduce", {2, 64}, in, out, Plant::none), "");
  EXPECT_EQ(Bench::download(out, DType::int32, {2}), Array::of(DType::int32, {2}, {2016, 6112}));
  EXPECT_THAT(bench.launch("reduce", {2, 64}, in, out, Plant::same_output),
              AllOf(HasSubstr("race"), HasSubstr("another block")));
  EXPECT_NE(Bench::call("cuCtxSynchronize"), 0) << "a fault lasts";
}

TEST_F(Warps, LargeSharedMemoryMustBeAskedFor) {
  Bench bench{"warp.cu", "80"};
  const uint64_t words = Bench::upload({DType::int32, {32}});
  EXPECT_THAT(bench.launch("strided", {1, 32, 49153}, words, words, 1), HasSubstr("MaxDynamicSharedMemorySize"));
  EXPECT_NE(Bench::call("cuFuncSetAttribute", bench.function("strided"), 8, 164 * 1024), 0);
  EXPECT_EQ(Bench::call("cuFuncSetAttribute", bench.function("strided"), 8, 163 * 1024), 0);
  EXPECT_EQ(bench.launch("strided", {1, 32, 49153}, words, words, 1), "");
}

TEST(Modules, DamagedOrUnsuitableCodeIsRefused) {
  const cudasim::Device device{{.architecture = 100}};
  void* module = nullptr;
  const std::string source =
      ".version 9.0\n.target sm_90a\n.visible .entry k(.param .u32 p) {\n.reg .b32 %r<2>;\nld.param.u32 %r1, [p+0];\n}";
  EXPECT_NE(Bench::call("cuModuleLoadData", &module, source.c_str()), 0);
  EXPECT_THAT(device.report(), HasSubstr("sm_90a cannot run on sm_100"));
  for (size_t length = source.find(".entry") + 1; length < source.size(); ++length)
    EXPECT_EQ(Bench::call("cuModuleLoadData", &module, source.substr(0, length).c_str()), 218) << length;
}

TEST(Modules, AnEndlessLoopIsReported) {
  const cudasim::Device device{{.instruction_limit = 1000}};
  void *module = nullptr, *kernel = nullptr, *none = nullptr;
  ASSERT_EQ(Bench::call("cuModuleLoadData", &module, ".target sm_80\n.entry k() { again: bra again; }"), 0);
  ASSERT_EQ(Bench::call("cuModuleGetFunction", &kernel, module, "k"), 0);
  EXPECT_NE(Bench::call("cuLaunchKernel", kernel, 1, 1, 1, 32, 1, 1, 0, none, none, none), 0);
  EXPECT_THAT(device.report(), HasSubstr("no end after 1000 instructions"));
}

}  // namespace
}  // namespace convmill
