#include "driver/board.h"
#include "driver/build.h"
#include "driver/nvcc.h"
#include "driver/verify.h"
#include "emit/package.h"
#include "import/tflite_model.h"
#include "support/process.h"

/// Runs that must fail, and say why.
namespace convmill {
namespace {

/// Its four integers are both indices into a table of five, and the output shape of a transposed convolution.
graph::Graph checked_model() {
  using namespace tflite_model;
  Model model{{"x", {4}, TensorType::INT32}};
  const int picked = model.call<void>(Builtin::GATHER, {model.add_floats({5}, {0, 10, 20, 30, 40}), 0}, {}, {"lookup"});
  const int image = model.call(
      Builtin::TRANSPOSE_CONV, {0, model.add_floats({1, 2, 2, 1}, {1, 2, 3, 4}), model.add_floats({1, 1, 1, 1}, {1})},
      schema::CreateTransposeConvOptions(model.file, Padding::VALID, 1, 1), {"deconv", {1, 2, 2, 1}});
  model.call<void>(Builtin::ADD, {picked, model.call<void>(Builtin::RESHAPE, {image, model.add_integers({1}, {4})})});
  return model.load();
}

class FailingRun : public testing::TestWithParam<std::string> {};

TEST_P(FailingRun, NamesTheCheck) {
  if (GetParam().starts_with("cuda") && !has_nvcc()) GTEST_SKIP() << "there is no nvcc";
  if (GetParam().starts_with("cortex") && !has_board_tools()) GTEST_SKIP() << "there is no QEMU or no cross compiler";
  const Compilation compilation = compile(
      checked_model(),
      {.target = GetParam(), .ports_in_arena = true, .for_target = {.threads = GetParam().starts_with("x86") ? 2 : 1}});
  const std::unique_ptr<Build> built = build(compilation);
  const auto run = [&](const std::vector<double>& x) { return built->run({Array::of(DType::int32, {4}, x)}).at(0); };
  const auto fails_with = [](const std::string& text) { return testing::ThrowsMessage<UsageError>(HasSubstr(text)); };
  const std::string bad_index = "lookup/check: error: an index of the gather is out of range: it must be from 0 to 4";
  EXPECT_THAT(([&] { run({1, 2, 5, 1}); }), fails_with(bad_index));
  EXPECT_THAT(([&] { run({1, 2, 2, -1}); }), fails_with(bad_index));
  EXPECT_THAT(([&] { run({1, 2, 3, 1}); }),
              fails_with("deconv/check: error: the output shape that came at run time is not (1, 2, 2, 1)"));
  expect_array(run({1, 2, 2, 1}), floats({4}, {11, 22, 23, 14}));

  const std::vector<Array> inputs = random_inputs(compilation.optimized, 1);
  EXPECT_EQ(first_difference(compilation, inputs, built->trace(inputs)), std::nullopt);
}

INSTANTIATE_TEST_SUITE_P(Targets, FailingRun, testing::Values("c", "x86-avx2", "cortex-m4", "gemmini", "cuda-sm80"),
                         [](const auto& target) { return target.param.substr(0, target.param.find('-')); });

/// Builds the model into the program "caller", whose exit status is what a run on `input` returns, negated. The caller
/// itself is built without the model's flags.
void build_caller(const Compilation& compilation, const std::filesystem::path& folder, const std::string& input,
                  const std::vector<std::string>& compiler, const std::string& plain_compiler = "cc") {
  const Package package = make_package(compilation.program);
  write_files(folder, package.files);
  write_file(folder / "caller.c", R"(#include "model.h"
typedef char distinct[MODEL_ERROR_CPU == -1 && MODEL_ERROR_INDEX == -2 && MODEL_ERROR_SHAPE == -3 ? 1 : -1];
int main(void) {
  static _Alignas(MODEL_ARENA_ALIGN) unsigned char arena[MODEL_ARENA_SIZE];
  const int32_t x[] = {)" + input + R"(};
  float y[4];
  return -model_run(x, y, arena);
})");
  for (const std::vector<std::string>& words :
       {std::vector<std::string>{plain_compiler, "-c", "caller.c"},
        concatenated({compiler, {"-Wall", "-Wextra", "-Werror", "caller.o", "-o", "caller"}, package.arguments()})}) {
    const ProcessResult result = run_process(words, folder).value();
    ASSERT_EQ(result.status, 0) << result.output;
  }
}

TEST(RunFunction, ReturnsTheHeadersErrors) {
  const TemporaryFolder folder;
  const Compilation compilation = compile(checked_model(), {.target = "c"});
  for (const auto& [input, status] : {std::pair{"1, 2, 2, 5", 2}, {"1, 2, 2, 4", 3}}) {
    build_caller(compilation, folder.path(), input, {"cc"});
    EXPECT_EQ(run_process({folder.path() / "caller"}, folder.path()).value().status, status);
  }
}

TEST(RunFunction, FailsOnAnArmCoreThatLacksItsInstructions) {
  const TemporaryFolder folder;
  const std::string gcc = "aarch64-linux-gnu-gcc";
  write_file(folder.path() / "other.h", "#include <stdint.h>\n#define __UCLIBC__\n");
  for (const auto& [target, older, newer] :
       {std::tuple{"arm64-dotprod", "cortex-a72", "cortex-a76"}, {"arm64-i8mm", "cortex-a76", "max"}}) {
    for (const std::string flag : {"-fstack-protector-all", "-includeother.h"}) {
      build_caller(compile(checked_model(), {.target = target}), folder.path(), "1, 2, 2, 1", {gcc, "-static", flag},
                   gcc);
      EXPECT_EQ(run_process({"qemu-aarch64", "-cpu", older, "./caller"}, folder.path()).value().status, 1);
      EXPECT_EQ(run_process({"qemu-aarch64", "-cpu", newer, "./caller"}, folder.path()).value().status, 0);
    }
  }
}

#ifdef __x86_64__
TEST(RunFunction, FailsOnAProcessorThatLacksItsInstructions) {
  if (!run_process({"qemu-x86_64", "--version"}, ".")) GTEST_SKIP() << "there is no qemu-x86_64";
  const TemporaryFolder folder;
  const auto status_on = [&](const std::string& cpu) {
    return run_process({"qemu-x86_64", "-cpu", cpu, "./caller"}, folder.path()).value().status;
  };
  const Compilation avx2 = compile(checked_model(), {.target = "x86-avx2"});
  // The second build takes the check's other form, as with a C library that has no indirect functions.
  write_file(folder.path() / "other.h", "#include <stdint.h>\n#define __UCLIBC__\n");
  for (const std::vector<std::string>& compiler :
       {std::vector<std::string>{"cc", "-static", "-fstack-protector-all"}, {"cc", "-include", "other.h"}}) {
    build_caller(avx2, folder.path(), "1, 2, 2, 1", compiler);
    EXPECT_EQ(status_on("Haswell"), 0);
    for (const char* cpu : {"qemu64", "SandyBridge", "Haswell,-fma", "Haswell,-xsave"})
      EXPECT_EQ(status_on(cpu), 1) << cpu;
  }
  build_caller(compile(checked_model(), {.target = "x86-avx512"}), folder.path(), "1, 2, 2, 1", {"clang"});
  EXPECT_EQ(status_on("Haswell"), 1);
  EXPECT_EQ(status_on("qemu64"), 1);
}
#endif

}  // namespace
}  // namespace convmill
