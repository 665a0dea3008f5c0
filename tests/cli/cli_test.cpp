#include <fmt/core.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <sstream>

#include "import/npy.h"
#include "import/pictures.h"
#include "import/tflite_model.h"
#include "support/files.h"
#include "support/process.h"

namespace convmill {
namespace {

namespace fs = std::filesystem;
using testing::ContainsRegex;

const std::string shapes = CONVMILL_ROOT "/examples/shapes/";
const std::string canonical = "conv.relay --input-shape data=1x5x8x16 --input-shape kernel=3x3x16x16 ";

/// Runs commands in a folder that holds the canonical convolution and the sample network.
class Cli : public testing::Test {
 protected:
  Cli() {
    write("conv.relay",
          "fn (%data, %kernel -> %Conv) {\n  nn.conv2d(%data, %kernel, data_layout=\"NHWC\", "
          "kernel_layout=\"HWIO\")\n}\n");
    write("1 shapes.ONNX", read_file(shapes + "shapes.onnx"));
    write("shapes.onnx", read_file(shapes + "shapes.onnx"));
  }

  void write(const std::string& name, const std::string& content) { write_files(folder.path(), {{name, content}}); }
  std::string read(const std::string& name) { return read_file(folder.path() / name); }

  /// The output of the words, then those of `line`, which must end with this status.
  std::string run(std::vector<std::string> words, const std::string& line, int status = 0) {
    std::istringstream rest{line};
    for (std::string word; rest >> word;) words.push_back(word);
    const ProcessResult result = run_process(words, folder.path()).value();
    EXPECT_EQ(result.status, status) << line << '\n' << result.output;
    return result.output;
  }
  std::string convmill(const std::string& line, int status = 0) { return run({CONVMILL_COMMAND}, line, status); }

  TemporaryFolder folder;
};

TEST_F(Cli, ShowsTheCanonicalConvolutionAtEachStage) {
  EXPECT_THAT(convmill("show " + canonical + "--stage graph"), HasSubstr("conv2d"));
  EXPECT_EQ(convmill("show " + canonical + "--stage loops"), R"(# Conv
kernel conv2d_0(data: float32[1, 5, 8, 16], kernel: float32[3, 3, 16, 16], out: float32[1, 3, 6, 16]) {
  for n < 1 {
    for y < 3 {
      for x < 6 {
        for k < 16 {
          alloc sum: float32[] in stack
          sum[] = 0.0
          for ry < 3 {
            for rx < 3 {
              for c < 16 {
                sum[] += data[0, y + ry, x + rx, c] * kernel[ry, rx, c, k]
              }
            }
          }
          out[0, y, x, k] = sum[]
        }
      }
    }
  }
}
)");
  EXPECT_THAT(convmill("show " + canonical + "--stage scheduled --target x86-avx2"),
              AllOf(HasSubstr("alloc sum: float32[6, 2, 8] in ymm"),
                    HasSubstr("avx2.fma_broadcast_x8(&sum[pi, kv, 0]:(1), data[")));
  EXPECT_THAT(convmill("show " + canonical + "--stage source --target x86-avx512"), HasSubstr("_mm512_fmadd_ps"));
}

TEST_F(Cli, RunTakesShapesFromItsInputs) {
  write("x.npy", to_npy(Array::of(DType::float32, {1, 2, 3, 1}, {1, 2, 3, 4, 5, 6})));
  write("w.npy", to_npy(Array::of(DType::float32, {2, 2, 1, 1}, {1, 10, 100, 1000})));
  for (const std::string target : {"c", "native", "x86-avx512"}) {
    EXPECT_THAT(convmill("run conv.relay --input x.npy --input w.npy -o out --target " + target),
                ContainsRegex("on this CPU|emulated"));
    EXPECT_EQ(parse_npy("", read("out/output0.npy")), Array::of(DType::float32, {1, 1, 2, 1}, {5421, 6532}));
  }
}

TEST_F(Cli, TheSampleNetworkKnowsItsShapes) {
  std::istringstream labels{read_file(shapes + "labels.txt")};
  int index = 0;
  for (std::string label; labels >> label; ++index) {
    EXPECT_THAT(run({CONVMILL_COMMAND, "run", "--input", shapes + label + ".npy"}, "shapes.onnx --target c -o out"),
                HasSubstr("largest at " + std::to_string(index)));
  }
  EXPECT_EQ(index, 4);
  EXPECT_THAT(convmill("verify shapes.onnx"), HasSubstr("agrees with the reference"));
}

TEST_F(Cli, CompileWritesATableAndAManifest) {
  const std::string table = run({CONVMILL_COMMAND, "compile", "1 shapes.ONNX"}, "--target x86-avx2 -o out");
  EXPECT_THAT(
      table,
      AllOf(HasSubstr("vfmadd231ps"), ContainsRegex("RAM .*\n  arena +[0-9,]+ bytes\n"),
            ContainsRegex("flash +at most [0-9,]+ bytes\n  weights +[0-9,]+ bytes\n  code +at most [0-9,]+ bytes\n")));
  const auto manifest = nlohmann::json::parse(read("out/model_1_shapes.json"));
  EXPECT_EQ(manifest["format"], 1);
  EXPECT_EQ(manifest["inputs"][0]["shape"].dump(), "[1,1,24,24]");
  EXPECT_EQ(manifest["layers"][0]["instructions"].dump(), R"(["vfmadd231ps"])");
  EXPECT_EQ(manifest["layers"][0]["strategy"], "tiles");
  EXPECT_EQ(manifest["layers"][0]["declined"][0]["strategy"], "winograd");
  EXPECT_TRUE(manifest["layers"][0]["fallback"].is_null());
  EXPECT_THAT(read("out/model_1_shapes.h"),
              HasSubstr("#define MODEL_1_SHAPES_ARENA_SIZE " + manifest["arena_bytes"].dump() + "\n"));
}

TEST_F(Cli, TwoModelsLinkIntoOneCppProgramWithoutWarnings) {
  convmill("compile shapes.onnx --target c --name one -o .");
  convmill("compile shapes.onnx --target x86-avx512 --name two -o .");
  write("main.cpp",
        "#include \"one.h\"\n#include \"two.h\"\nauto *a = one_run, *b = two_run;\nint main() { return a == b; }\n");
  for (const std::string compiler : {"g++", "clang++"})
    run({compiler},
        "-O1 -march=icelake-server -Wall -Wextra -Werror -x c++ main.cpp one.c one_weights.c two.c two_weights.c -o "
        "both");
}

TEST_F(Cli, ACallerCanSupplyTheParallelFor) {
  convmill(
      "compile conv.relay --input-shape data=1x20x20x16 --input-shape kernel=3x3x16x16 --target native --threads 3 -o "
      ".");
  write("main.c", R"(#include <stdio.h>
#include "conv.h"
void backwards(int count, void (*work)(void *, int), void *context) { printf("%d parts", count); while (count--) work(context, count); }
static float data[CONV_INPUT0_SIZE], kernel[CONV_INPUT1_SIZE], out[CONV_OUTPUT0_SIZE];
static _Alignas(CONV_ARENA_ALIGN) char arena[CONV_ARENA_SIZE];
int main(void) {
  for (int k = 0; k < CONV_INPUT0_SIZE; ++k) data[k] = kernel[k % CONV_INPUT1_SIZE] = 2;
  int wrong = conv_run(data, kernel, out, arena);
  for (int k = 0; k < CONV_OUTPUT0_SIZE; ++k) wrong |= out[k] != 2 * 2 * 9 * 16;
  return wrong;
})");
  run({"cc"}, "-O1 -march=native -Wall -Wextra -Werror -DCONV_PARALLEL_FOR=backwards main.c conv.c -o threaded");
  EXPECT_EQ(run({"./threaded"}, ""), "3 parts");
}

TEST_F(Cli, BenchReportsEveryLayer) {
  const auto report = nlohmann::json::parse(convmill("bench " + canonical + "--target c --seconds 0 --json"));
  EXPECT_EQ(report["layers"].size(), 1);
  EXPECT_EQ(report["layers"][0]["macs"], 3 * 6 * 16 * 3 * 3 * 16);
  EXPECT_THAT(convmill("targets"), ContainsRegex("\nc +portable C99 +builds and runs\n"));
}

TEST_F(Cli, FailuresHaveTheirStatusAndLeaveEarlierOutput) {
  convmill("compile " + canonical + "-o out");
  const std::string source = read("out/conv.c");
  EXPECT_THAT(convmill("compile conv.relay -o out", 2), HasSubstr("--input-shape"));
  EXPECT_THAT(convmill("compile conv.relay --input-shape data=1x8x8x3 --input-shape kernel=3x3x4x8 -o out", 2),
              AllOf(HasSubstr("conv.relay:2:3"), HasSubstr("the data has 3 channels, but the kernel takes 4")));
  EXPECT_THAT(convmill("compile conv.relay --input-shape data=1x8x -o out", 2), HasSubstr("cannot read 'data=1x8x'"));
  EXPECT_THAT(convmill("compile " + canonical + "--target x87 -o out", 2), HasSubstr("x86-avx2"));
  EXPECT_THAT(convmill("compile " + canonical + "--name a-b -o out", 2), HasSubstr("try a_b"));
  EXPECT_THAT(convmill("compile absent.onnx -o out", 2), HasSubstr("absent.onnx"));
  EXPECT_THAT(convmill("compile " + canonical, 2), HasSubstr("-o is required"));
  EXPECT_THAT(convmill("run shapes.onnx -o out", 2), HasSubstr("takes 1 input"));
  EXPECT_THAT(run({"env", "CC=no-such-compiler", CONVMILL_COMMAND}, "verify " + canonical, 3),
              HasSubstr("apt-get install gcc"));
  EXPECT_EQ(read("out/conv.c"), source);
  EXPECT_EQ(std::distance(fs::directory_iterator{folder.path() / "out"}, {}), 3);
}

TEST_F(Cli, CorpusModelsGiveTheirPublishedOutputs) {
  const fs::path corpus = CONVMILL_ROOT "/../shared/corpus";
  if (!fs::exists(corpus)) GTEST_SKIP() << "there is no ../shared/corpus";
  for (const std::string name : {"mlperf-kws-int8", "mlperf-resnet8-int8"}) {
    run({CONVMILL_COMMAND, "run", corpus / name / "model.tflite", "--input", corpus / name / "case1/input0.npy"},
        "-o out");
    EXPECT_EQ(parse_npy("", read("out/output0.npy")), parse_npy("", read_file(corpus / name / "case1/output0.npy")))
        << name;
  }
}

TEST_F(Cli, MeetsALimitOnRamOrGivesTheLeastSize) {
  convmill("compile shapes.onnx --target c -o whole");
  convmill("compile shapes.onnx --target c --optimize ram -o least");
  const auto ram_of = [&](const std::string& place) {
    constexpr int64_t ports = (24 * 24 + 4) * sizeof(float);
    return nlohmann::json::parse(read(place + "/shapes.json"))["arena_bytes"].get<int64_t>() + ports;
  };
  const int64_t least = ram_of("least");
  const int64_t kibibytes = least / 1024 + 1;
  ASSERT_GT(ram_of("whole"), kibibytes * 1024);
  convmill("compile shapes.onnx --target c -o fitted --max-ram " + std::to_string(kibibytes) + "K");
  EXPECT_LE(ram_of("fitted"), kibibytes * 1024);
  EXPECT_THAT(convmill("compile shapes.onnx --target c --max-ram 64 -o none", 2),
              HasSubstr("the smallest needs " + std::to_string(least)));
  for (const std::string size : {"-1", "lots", "5X"})
    EXPECT_THAT(convmill("compile shapes.onnx -o none --max-flash=" + size, 2), HasSubstr("--max-flash"));
  EXPECT_FALSE(fs::exists(folder.path() / "none"));
}

TEST_F(Cli, RamCountsTheInputsAndOutputs) {
  write("relu.relay", "fn (%x: Tensor[(1, 72, 256), float32]) { nn.relu(%x) }");
  EXPECT_THAT(convmill("compile relu.relay --target cortex-m4 --max-ram 128K -o out", 2),
              AllOf(ContainsRegex("the smallest needs 14[78]...\n"), HasSubstr("take 147456 of those")));
  EXPECT_THAT(
      convmill("compile relu.relay --target c --max-ram 144K -o out"),
      ContainsRegex("RAM +147,456 bytes.*\n  arena +0 bytes\n  inputs +73,728 bytes\n  outputs +73,728 bytes\n"));
}

TEST_F(Cli, SaysWhenItFixesADynamicBatch) {
  write("open.relay", "fn (%x: Tensor[(?, 3), float32]) { nn.relu(%x) }");
  EXPECT_THAT(convmill("compile open.relay --target c -o out"), HasSubstr("dynamic in 'x', and fixed at 1;"));
  EXPECT_THAT(convmill("compile open.relay --target c --input-shape x=1x3 -o out"), testing::Not(HasSubstr("batch")));
}

TEST_F(Cli, FlashIsMeasuredWhereItCanBeAndTheSourceIsTheSameEitherWay) {
  write("net.relay", "fn (%x: Tensor[(4, 10), float32]) { tanh(nn.softmax(%x)) }");
  const auto compile_with = [&](bool has_tools, int64_t limit, int status = 0) {
    const std::string line = fmt::format("compile net.relay --target cortex-m0 --max-flash {} -o {}", limit, has_tools);
    return has_tools ? convmill(line, status) : run({"env", "PATH=/nowhere", CONVMILL_COMMAND}, line, status);
  };
  const auto least_with = [&](bool has_tools) {
    const std::string error = compile_with(has_tools, 100, 2);
    return std::stoll(error.substr(error.find("needs ") + 6));
  };
  const int64_t measured = least_with(true), bound = least_with(false);
  EXPECT_LT(measured, bound);
  compile_with(true, measured - 1, 2);
  EXPECT_THAT(compile_with(true, measured), HasSubstr("measured with arm-none-eabi-gcc"));
  // The figure has the C library's routines in it, and little else.
  run({"arm-none-eabi-gcc"}, "-O2 -mcpu=cortex-m0 -nostartfiles -Wl,--gc-sections,-e,net_run true/net.c -lm");
  const std::string sizes = run({"arm-none-eabi-size"}, "a.out");
  EXPECT_THAT(measured - std::stoll(sizes.substr(sizes.find('\n'))), testing::AllOf(testing::Ge(0), testing::Le(1200)));
  for (const bool has_tools : {false, true}) compile_with(has_tools, bound);
  for (const std::string file : {"/net.c", "/net.json"}) EXPECT_EQ(read("true" + file), read("false" + file));
}

TEST_F(Cli, LeavesNothingOfAnEarlierResult) {
  write("two.relay", "fn (%x: Tensor[(2), float32]) { (nn.relu(%x), negative(%x)) }");
  write("one.relay", "fn (%x: Tensor[(2), float32]) { nn.relu(%x) }");
  write("x.npy", to_npy(Array::of(DType::float32, {2}, {-1, 2})));
  convmill("run two.relay --target c --input x.npy -o out");
  convmill("compile shapes.onnx --target c --name net -o out");
  for (const std::string own : {"out/output1.npy.old", "out/net.cu"}) write_file(folder.path() / own, "the user's");
  convmill("run one.relay --target c --input x.npy -o out");
  convmill("compile one.relay --target c --name net -o out");
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator{folder.path() / "out"})
    names.push_back(entry.path().filename());
  EXPECT_THAT(names,
              testing::UnorderedElementsAre("output0.npy", "output1.npy.old", "net.cu", "net.c", "net.h", "net.json"));
}

TEST_F(Cli, TakesFloat64AndPipes) {
  write("relu.relay", "fn (%x: Tensor[(2), float32]) { nn.relu(%x) }");
  write("x.npy", to_npy(Array::of(DType::float64, {2}, {-1, 0.1})));
  run({"bash", "-c", R"(cat x.npy | "$0" run <(cat relu.relay) --target c --input /dev/stdin -o out)",
       CONVMILL_COMMAND},
      "");
  EXPECT_EQ(parse_npy("", read("out/output0.npy")), Array::of(DType::float32, {2}, {0, 0.1}));
  write("count.relay", "fn (%x: Tensor[(2), int32]) { add(%x, %x) }");
  EXPECT_THAT(convmill("run count.relay --input x.npy -o out", 2),
              HasSubstr("holds float64, but the model takes int32"));
}

TEST_F(Cli, NoHeaderHidesOneOfTheSystems) {
  write("math.relay", "fn (%x: Tensor[(2), float32]) { exp(%x) }");
  convmill("compile math.relay --target c -o out");
  run({"cc"}, "-Iout -Werror -fsyntax-only out/model_math.c");
  EXPECT_THAT(convmill("compile math.relay --name stdint -o out", 2), HasSubstr("try model_stdint"));
}

TEST_F(Cli, TunesInStagesAndAppliesTheFileToItsOwnModelAlone) {
  if (convmill("targets").find("means x86") == std::string::npos) GTEST_SKIP() << "this CPU has no target to tune";
  for (const size_t tried : {1, 2}) {
    convmill("tune " + canonical + "--seconds 0 -o tuning.json");
    EXPECT_EQ(nlohmann::json::parse(read("tuning.json"))["tried"].size(), tried);
  }
  EXPECT_THAT(convmill("tune shapes.onnx -o tuning.json", 2), HasSubstr("another model"));
  EXPECT_THAT(convmill("show " + canonical + "--stage source --target c --tuning tuning.json", 2),
              HasSubstr("it was made for the target x86"));
  EXPECT_THAT(convmill("tune " + canonical + "-o conv.relay", 2), HasSubstr("not a tuning file"));
  EXPECT_THAT(convmill("tune " + canonical + "--target c -o other.json", 2), HasSubstr("one schedule"));
}

/// A file as the first release to tune wrote it, saved again on Windows. Every later release must read it.
TEST_F(Cli, ReadsTuningFormatOne) {
  write("one.json",
        "\xef\xbb\xbf{\"tuning_format\": 1, \"model\": \"dcee8169faf881c8\", \"target\": \"x86-avx2\", \"tried\": "
        "[4],\r\n"
        "\"layers\": {\"Conv (1, 3, 6, 16)\": {\"choice\": 4, \"share\": 0.9}}}\r\n");
  const std::string show = "show " + canonical + "--target x86-avx2 --stage scheduled";
  const std::string tuned = convmill(show + " --tuning one.json");
  EXPECT_EQ(tuned, convmill(show + " --tile 4"));
  EXPECT_NE(tuned, convmill(show));
  write("two.json", R"({"tuning_format": 2})");
  EXPECT_THAT(convmill(show + " --tuning two.json", 2), HasSubstr("format 2"));
}

TEST_F(Cli, BenchModelsTheCyclesOfCortexM) {
  write("int8.onnx", read_file(shapes + "shapes-int8.onnx"));
  const auto report = nlohmann::json::parse(convmill("bench int8.onnx --target cortex-m4 --json"));
  int64_t cycles = 0;
  for (const nlohmann::json& layer : report["layers"]) cycles += layer["cycles_modelled"].get<int64_t>();
  EXPECT_NEAR(cycles, report["cycles_modelled"].get<double>(), 500);  // the hook takes a few
  EXPECT_GT(report["cycles_modelled_slow_flash"], report["cycles_modelled"]);
  EXPECT_THAT(convmill("bench int8.onnx --target cortex-m0"), AllOf(HasSubstr("QEMU"), HasSubstr("no cycle model")));
  EXPECT_THAT(run({"env", "PATH=/nowhere", CONVMILL_COMMAND}, "verify int8.onnx --target cortex-m4", 3),
              HasSubstr("gcc-arm-none-eabi"));
}

TEST_F(Cli, ListsTheOperatorsAsTheDocsDo) {
  EXPECT_EQ(convmill("operators"), read_file(CONVMILL_ROOT "/docs/operators.md"))
      << "write the page anew: convmill operators > docs/operators.md";
}

TEST_F(Cli, NamesTheShapeInAPicture) {
  const Array square = parse_npy("", read_file(shapes + "square.npy"));
  constexpr int side = 48;
  std::string pixels;
  for (int at = 0; at < side * side; ++at)
    pixels +=
        static_cast<char>(std::lround(255 * std::clamp(square.real(at / side / 2 * 24 + at % side / 2), 0.0, 1.0)));
  write("Square.PNG", png_of(pixels, side, 1));
  write("labels.txt",
        "\xef\xbb\xbf"
        "circle\r\nsquare\r\ntriangle\r\ncross\r\n\r\n");
  const std::string command = "run shapes.onnx --target c --input Square.PNG -o out --labels labels.txt";
  EXPECT_THAT(convmill(command), ContainsRegex("largest at 1[^\n]*\n[^\n]* 1  square\n.* 0  circle\n"));
  EXPECT_THAT(convmill(command + " --mean 1,2,3", 2), HasSubstr("3 numbers, but the model takes 1 channels"));
  write("labels.txt", "circle\n");
  EXPECT_THAT(convmill(command, 2), HasSubstr("there are 1 labels, but the model gives 4 values"));
}

TEST_F(Cli, QuantisesFloatInput) {
  tflite_model::Model model{{"x", {3}, tflite_model::TensorType::INT8, {0.5}, {-3}}};
  model.call<void>(tflite_model::Builtin::RELU, {0}, {}, {"y", {}, tflite_model::TensorType::INT8, {0.5}, {-3}});
  write("relu.tflite", model.bytes());
  write("x.npy", to_npy(Array::of(DType::float64, {3}, {-1, 1.3, 1e9})));
  convmill("run relu.tflite --target c --input x.npy -o out");
  EXPECT_EQ(parse_npy("", read("out/output0.npy")), Array::of(DType::int8, {3}, {-3, 0, 127}));
}

TEST_F(Cli, TheReportKeepsNamesAsTextAndFindsThePeak) {
  // The first two results, of 1,024 bytes each, are live together in layer 1.
  write("chain.relay", R"(fn (%x: Tensor[(16, 16), float32]) { sum(nn.softmax(nn.softmax(%x)), axis=[0]) })");
  convmill("compile chain.relay --target c -o out --report pages/chain.html");
  EXPECT_THAT(read("pages/chain.html"), AllOf(HasSubstr("is 2,048 bytes in layer 1"), HasSubstr("for i0 &lt; 16")));

  std::string model = read("shapes.onnx");
  for (size_t at = 0; (at = model.find("conv", at)) != std::string::npos;) model.replace(at, 4, "<xx>");
  write("named.onnx", model);
  convmill("compile named.onnx --target c -o out --report named.html");
  EXPECT_THAT(read("named.html"),
              AllOf(HasSubstr("&lt;xx&gt;"), testing::Not(HasSubstr("<xx>")), HasSubstr("<li>Layer")));
}

}  // namespace
}  // namespace convmill
