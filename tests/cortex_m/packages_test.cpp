#include <fmt/format.h>
#include <gmock/gmock.h>

#include "driver/board.h"
#include "driver/compile.h"
#include "emit/firmware.h"
#include "graph/networks.h"
#include "graph/reference.h"
#include "support/error.h"
#include "support/process.h"

namespace convmill {
namespace {

using testing::HasSubstr;

/// A model whose outputs for inputs of zeros are not all the same.
struct PackagedModel {
  PackagedModel(const std::string& target, LibraryFormat format, bool in_arena, const std::filesystem::path& folder) {
    graph::Network net{2, graph::quantized(DType::int8, 0.1F, -9)};
    net.finish({net.conv(net.input({1, 2, 2, 5}), 3, 3)});
    const Compilation compilation = compile(net.graph, {.name = "tiny", .target = target, .ports_in_arena = in_arena});
    Package package = make_package(compilation.program);
    make_library(package, compilation.program, format);
    write_files(folder, package.files);
    expected = evaluate(net.graph, {Array{DType::int8, {1, 2, 2, 5}}}).at(0).bytes();
  }

  std::string expected;
};

void expect_success(const std::vector<std::string>& words, const std::filesystem::path& folder) {
  const ProcessResult result = run_process(words, folder).value();
  EXPECT_EQ(result.status, 0) << result.output;
}

/// An Arduino platform for QEMU, whose serial port writes each value to "out.bin" as a byte.
std::vector<OutputFile> arduino_platform() {
  constexpr std::string_view compile =
      R"( -Os -Wall -Werror -mcpu=cortex-m4 -mthumb -mfloat-abi=hard {includes} -c "{source_file}" -o "{object_file}")";
  return {{"boards.txt", "qemu.name=QEMU\nqemu.build.core=core\nqemu.build.board=QEMU\n"},
          {"platform.txt", fmt::format(R"(name=QEMU
version=1.0.0
recipe.c.o.pattern=arm-none-eabi-gcc{0}
recipe.cpp.o.pattern=arm-none-eabi-g++ -fno-exceptions{0}
recipe.preproc.macros=arm-none-eabi-g++ -w -x c++ -E -CC -mcpu=cortex-m4 -mthumb {{includes}} "{{source_file}}" -o "{{preprocessed_file_path}}"
recipe.ar.pattern=arm-none-eabi-ar rcs "{{archive_file_path}}" "{{object_file}}"
recipe.c.combine.pattern=arm-none-eabi-ld -r {{object_files}} --whole-archive "{{build.path}}/{{archive_file}}" -o "{{build.path}}/all.o"
)",
                                       compile)},
          {"cores/core/Arduino.h", R"(#include <stdio.h>
struct Port {
  void begin(long) { file = fopen("out.bin", "wb"); }
  void print(const char *) {}
  void println(unsigned long) {}
  void println(double value) { fputc((int)value, file); }
  FILE *file;
};
extern Port Serial;
inline unsigned long micros() { return 0; }
inline void delay(long) {}
void setup();
void loop();
)"},
          {"cores/core/main.cpp",
           "#include \"Arduino.h\"\nPort Serial;\nint main() { setup(); loop(); return fclose(Serial.file); }\n"}};
}

TEST(Packages, ArduinoBuildsTheLibraryAndItsExampleRuns) {
  if (!run_process({"arduino-builder", "-version"}, ".")) GTEST_SKIP() << "arduino-builder is absent";
  for (const bool in_arena : {false, true}) {
    const TemporaryFolder folder;
    const std::filesystem::path& path = folder.path();
    const PackagedModel model{"cortex-m4", LibraryFormat::arduino, in_arena, path / "libraries/tiny"};
    write_files(path / "hardware/test/qemu", arduino_platform());
    create_directory(path / "build");
    expect_success({"arduino-builder", "-compile", "-hardware", "/usr/share/arduino-builder", "-hardware", "hardware",
                    "-tools", "/usr/bin", "-libraries", "libraries", "-fqbn", "test:qemu:qemu", "-build-path",
                    path / "build", "libraries/tiny/examples/run_tiny/run_tiny.ino"},
                   path);
    const Board board = Board::of("cortex-m4");
    board.link(path, {"-mcpu=cortex-m4", "-mthumb", "build/all.o"});
    board.run(path);
    EXPECT_EQ(read_file(path / "out.bin"), model.expected);
  }
}

/// Zephyr itself is too large for a test, so this project defines the three commands that the module uses.
TEST(Packages, TheZephyrModuleBuildsAndRuns) {
  const TemporaryFolder folder;
  const std::filesystem::path& path = folder.path();
  const PackagedModel model{"cortex-m55", LibraryFormat::zephyr, false, path / "tiny"};
  EXPECT_THAT(read_file(path / "tiny/zephyr/module.yml"), HasSubstr("cmake: zephyr\n  kconfig: zephyr/Kconfig"));
  EXPECT_THAT(read_file(path / "tiny/zephyr/Kconfig"),
              testing::AllOf(HasSubstr("config CONVMILL_TINY"), HasSubstr("imply FPU")));
  write_files(path, {{"CMakeLists.txt", R"(cmake_minimum_required(VERSION 3.20)
project(app C)
add_library(app STATIC main.c)
function(zephyr_include_directories folder)
  target_include_directories(app PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
endfunction()
macro(zephyr_library_named name)
  add_library(${name} STATIC)
  set(current ${name})
endmacro()
function(zephyr_library_sources)
  target_sources(${current} PRIVATE ${ARGN})
endfunction()
set(CONFIG_CONVMILL_TINY y)
add_subdirectory(tiny/zephyr module)
)"},
                     {"main.c", R"(#include <stdio.h>
#include "tiny.h"
static uint64_t arena[TINY_ARENA_SIZE / 8 + 1];
static int8_t input[TINY_INPUT0_SIZE], output[TINY_OUTPUT0_SIZE];
int main(void) {
  FILE *out = fopen("out.bin", "wb");
  return tiny_run(input, output, arena) || fwrite(output, sizeof output, 1, out) != 1 || fclose(out);
}
)"}});
  expect_success({"cmake", "-B", "build", "-DCMAKE_SYSTEM_NAME=Generic", "-DCMAKE_C_COMPILER=arm-none-eabi-gcc",
                  "-DCMAKE_C_COMPILER_WORKS=1", "-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY",
                  "-DCMAKE_C_FLAGS=-Os -mcpu=cortex-m55 -mthumb -mfloat-abi=hard"},
                 path);
  expect_success({"cmake", "--build", "build"}, path);
  const Board board = Board::of("cortex-m55");
  board.link(path,
             {"-mcpu=cortex-m55", "-mthumb", "-mfloat-abi=hard", "build/libapp.a", "build/module/libconvmill_tiny.a"});
  board.run(path);
  EXPECT_EQ(read_file(path / "out.bin"), model.expected);
}

TEST(Packages, AreOnlyForFirmware) {
  const TemporaryFolder folder;
  EXPECT_THAT([&] { PackagedModel("x86-avx2", LibraryFormat::arduino, false, folder.path()); },
              testing::ThrowsMessage<UsageError>(HasSubstr("no target for firmware")));
}

TEST(Benchmarks, CallsOfCmsisNnGiveTheReferenceResult) {
  const std::filesystem::path model = CONVMILL_ROOT "/../shared/corpus/mlperf-kws-int8/model.tflite";
  if (!exists(model)) GTEST_SKIP() << model << " is absent";
  const ProcessResult result =
      run_process({CONVMILL_CMSIS_BENCH, CONVMILL_ROOT "/tests/cortex_m/cmsis_stand_in", model, "cortex-m4"}, ".")
          .value();
  EXPECT_THAT(result.output,
              testing::ContainsRegex("CMSIS-NN( +[1-9][0-9]*){3}\nconvmill( +[1-9][0-9]*){3}\n.*equal the reference"));
}

}  // namespace
}  // namespace convmill
