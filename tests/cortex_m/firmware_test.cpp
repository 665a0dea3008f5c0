#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <iterator>
#include <sstream>

#include "cortex_m/clang.h"
#include "driver/build.h"
#include "driver/verify.h"
#include "emit/package.h"
#include "graph/networks.h"
#include "graph/reference.h"

namespace convmill {
namespace {

using namespace graph;

/// Convolutions, a depthwise layer, a residual and a pool.
Graph small_network(const Element& element) {
  Network net{1, element};
  const Slide same{.pad_before = 1, .pad_after = 1};
  const ValueId skip = net.conv(net.input({1, 8, 6, 3}), 4, 3);
  const ValueId depthwise = net.add(Conv2d{same, same, 4}, {skip, net.constant({4, 3, 3, 1})});
  const ValueId sum = net.add(Binary{}, {net.conv(depthwise, 4), skip});
  return net.finish({net.add(Pool2d{Pool2d::Kind::max, 2, 2, {2}, {2}}, {sum})});
}

/// Runs three models, in one arena, while SysTick interrupts every few dozen instructions. The
/// handler spoils all that a handler may: the registers that the core saves for it, and what lies below the stack.
constexpr std::string_view firmware_main = R"(
#include <stdint.h>
#include <stdio.h>
#define REGISTER(address) (*(volatile uint32_t *)(address))

/* A hook may spoil the registers that hold arguments. */
#define SPOIL "movs r0, #1\n movs r1, #1\n movs r2, #1\n movs r3, #1\n mov r12, r0\n"
void hook(void) { __asm__ volatile(".syntax unified\n" SPOIL ::: "r0", "r1", "r2", "r3", "r12", "cc"); }
void __cyg_profile_func_enter(void *function, void *site) { hook(); }
void __cyg_profile_func_exit(void *function, void *site) { hook(); }
void __sanitizer_cov_trace_pc(void) { hook(); }

static volatile uint32_t ticks;
static void tick(void) {
  volatile uint32_t *stack;
  __asm__ volatile("mrs %0, psp" : "=r"(stack));
  stack[-1] = stack[-2] = ++ticks;
#ifdef __ARM_FEATURE_MVE
  __asm__ volatile("vmov.i8 q0, #1\n vmov.i8 q1, #1\n vmov.i8 q2, #1\n vmov.i8 q3, #1" ::: "q0", "q1", "q2", "q3");
#endif
  hook();
}

static void (*vectors[16])(void) __attribute__((aligned(512)));
static uint64_t arena[2048], input[256], output[256];

#define RUN(name, NAME)                                             \
  _Static_assert(NAME##_ARENA_SIZE <= sizeof arena, "");            \
  fread(input, 1, NAME##_INPUT0_BYTES, in);                         \
  ticks = 0;                                                        \
  REGISTER(0xe000e010) = 7;                                         \
  if (name##_run((void *)input, (void *)output, arena)) return 1;   \
  REGISTER(0xe000e010) = 0;                                         \
  if (ticks < 50) return 2;                                         \
  fwrite(output, 1, NAME##_OUTPUT0_BYTES, out);

int main(void) {
  FILE *in = fopen("in.bin", "rb"), *out = fopen("out.bin", "wb");
  for (int k = 0; k < 16; ++k) vectors[k] = ((void (*volatile *)(void))REGISTER(0xe000ed08))[k];
  vectors[15] = tick;
  REGISTER(0xe000ed08) = (uint32_t)vectors;
  REGISTER(0xe000e014) = 60;
  RUN(bytes, BYTES) RUN(bands, BANDS) RUN(floats, FLOATS)
  return fclose(out);
}
)";

std::vector<std::string> words_of(const std::string& line) {
  std::istringstream text{line};
  return {std::istream_iterator<std::string>{text}, {}};
}

/// A target, and for each build a compiler, a float ABI and further flags.
using FlagMatrix = testing::TestWithParam<std::pair<std::string, std::vector<std::string>>>;

TEST_P(FlagMatrix, SeveralModelsShareAnImageUnderFastInterrupts) {
  const auto& [target, builds] = GetParam();
  const TemporaryFolder folder;
  const std::filesystem::path& here = folder.path();
  std::string inputs, headers;
  std::vector<Array> expected;
  std::vector<std::string> sources;
  for (const auto& [name, element, aim] : {std::tuple{"bytes", quantized(DType::int8, 0.1F, -9), Optimize::speed},
                                           {"bands", quantized(DType::int8, 0.2F, 3), Optimize::ram},
                                           {"floats", Element{}, Optimize::flash}}) {
    const Graph graph = small_network(element);
    const Program program = compile(graph, {.name = name, .target = target, .for_target = {.optimize = aim}}).program;
    const Package package = make_package(program);
    write_files(here, package.files);
    std::ranges::copy(package.sources, std::back_inserter(sources));
    headers += fmt::format("#include \"{}.h\"\n", name);
    const std::vector<Array> input = random_inputs(graph, 1);
    inputs += input[0].bytes();
    expected.push_back(evaluate(graph, input).at(0));
  }
  // One unit of translation also shows that the models' names and macros keep apart.
  write_files(here, {{"in.bin", inputs},
                     {"main.c", headers + std::string{firmware_main}},
                     {"models.c", fmt::format("#include \"{}\"\n", fmt::join(sources, "\"\n#include \""))}});

  Board board = Board::of(target);
  board.flags.clear();
  for (const std::string& line : builds) {
    SCOPED_TRACE(line);
    const std::vector<std::string> words = words_of(line),
                                   core{"-mcpu=" + target, "-mthumb", "-mfloat-abi=" + words[1]};
    const std::vector<std::string> flags =
        concatenated({core, {words.begin() + 2, words.end()}, {"-Wall", "-Wextra", "-Werror"}});
    if (words[0] == "clang") {
      build_with_clang(board, flags, "models.c", here);
    } else {
      const ProcessResult built =
          run_process(concatenated({{"arm-none-eabi-gcc", "-c", "models.c"}, flags}), here).value();
      ASSERT_EQ(built.status, 0) << built.output;
    }
    board.link(here, concatenated({core, {"-O1", "main.c", "models.o", "-lm"}}));
    // With -icount, an interrupt can come between any two instructions, and comes at the same ones in every run.
    const ProcessResult ran =
        run_process(words_of("timeout 30 qemu-system-arm -display none -monitor none -serial none "
                             "-semihosting -icount shift=5 -kernel image.elf -M " +
                             board.machine),
                    here)
            .value();
    ASSERT_EQ(ran.status, 0) << ran.output;
    const std::string outputs = read_file(here / "out.bin");
    for (size_t at = 0; const Array& each : expected) {
      const Array got{each.dtype(), each.shape(), std::string_view{outputs}.substr(at, each.bytes().size())};
      EXPECT_EQ(difference(got, each), std::nullopt);
      at += each.bytes().size();
    }
  }
}

const std::vector<FlagMatrix::ParamType> flag_matrix{
    {"cortex-m0",
     {"gcc soft -Os -fstack-protector-all -fno-omit-frame-pointer", "gcc soft -O0 -finstrument-functions",
      "gcc soft -O2 -flto -fPIC", "clang soft -Oz -fstack-protector-all -finstrument-functions"}},
    {"cortex-m4",
     {"gcc hard -O0 -fstack-protector-all -fPIC", "gcc softfp -O3 -finstrument-functions -fno-omit-frame-pointer",
      "gcc soft -Os -flto -fstack-protector-strong -fsanitize-coverage=trace-pc",
      "clang hard -O0 -fstack-protector-all -finstrument-functions", "clang softfp -O3 -fPIC -fno-omit-frame-pointer"}},
    {"cortex-m55",
     {"gcc softfp -O2 -flto -fstack-protector-all", "gcc hard -Os -finstrument-functions -fPIC",
      "clang hard -O2 -fstack-protector-all -finstrument-functions", "clang softfp -O0 -fno-omit-frame-pointer"}}};
INSTANTIATE_TEST_SUITE_P(CortexM, FlagMatrix, testing::ValuesIn(flag_matrix));

TEST(CortexM, CoresHaveTheNamesThatCompilersGiveThem) {
  const Graph graph = small_network(quantized(DType::int8, 0.1F, -9));
  const std::vector<Array> inputs = random_inputs(graph, 1);
  for (const auto& [core, product] : {std::pair{"cortex-m3", "muls"},
                                      {"cortex-m0plus", "muls"},
                                      {"cortex-m23", "muls"},
                                      {"cortex-m33+nodsp+nofp", "muls"},
                                      {"cortex-m55+nomve", "smlad"},
                                      {"cortex-m85", "vmladav"}}) {
    const Compilation compilation = compile(graph, {.target = core});
    EXPECT_THAT(mnemonics(compilation.program.steps[0].kernel), testing::Contains(product)) << core;
    EXPECT_EQ(build(compilation)->run(inputs), evaluate(graph, inputs)) << core;
  }
  EXPECT_THROW(target_named("cortex-m4+nodsp"), UsageError);
}

/// What a link of a program alone puts into flash.
int64_t linked_bytes(const Program& program, bool with_clang) {
  const TemporaryFolder folder;
  Package package = make_package(program);
  write_files(folder.path(), package.files);
  if (with_clang) {
    build_with_clang({}, package.cflags, package.sources[0], folder.path());
    package.sources[0] = "model.o";
  }
  run_process(
      concatenated({{"arm-none-eabi-gcc", "-nostartfiles", "-Wl,--gc-sections,-e,model_run"}, package.arguments()}),
      folder.path());
  run_process({"arm-none-eabi-objcopy", "-Obinary", "-j.text", "-j.rodata", "-j.ARM.exidx", "a.out", "flash.bin"},
              folder.path());
  return static_cast<int64_t>(file_size(folder.path() / "flash.bin"));
}

TEST(CortexM, TheBoundOnFlashHoldsForBothCompilers) {
  for (const auto& [target, element] : {std::pair{"cortex-m0", Element{}},
                                        {"cortex-m0", quantized(DType::int8, 0.1F, -9)},
                                        {"cortex-m4", quantized(DType::int8, 0.1F, -9)},
                                        {"cortex-m55", Element{}}}) {
    Network net{2, element};
    const ValueId pooled = net.add(Pool2d{Pool2d::Kind::average, 3, 3}, {net.conv(net.input({1, 12, 9, 3}), 6, 3)});
    const Element shares = element.quantization ? quantized(DType::int8, 1.F / 256, -128) : element;
    net.finish({net.graph.add("softmax", Softmax{3}, {net.conv(pooled, 10)}, shares)});
    const Compilation compilation = compile(net.graph, {.target = target, .for_target = {.optimize = Optimize::ram}});
    for (const bool with_clang : {false, true})
      EXPECT_LE(linked_bytes(compilation.program, with_clang),
                flash_bound(compilation.program, *compilation.target).bytes)
          << target;
  }
}

}  // namespace
}  // namespace convmill
