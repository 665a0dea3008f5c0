#include <fmt/format.h>
#include <gtest/gtest.h>

#include <random>

#include "cortex_m/clang.h"
#include "emit/c_kernel.h"
#include "ir/interpret.h"
#include "support/files.h"
#include "targets/cortex_m/kernels/dsp_depthwise.h"
#include "targets/cortex_m/kernels/dsp_dot.h"
#include "targets/cortex_m/kernels/fold.h"
#include "targets/cortex_m/kernels/helium_depthwise.h"
#include "targets/cortex_m/kernels/helium_dot.h"
#include "targets/cortex_m/kernels/helium_interleave.h"
#include "targets/cortex_m/kernels/planes.h"
#include "targets/cortex_m/kernels/scale.h"
#include "targets/cortex_m/kernels/table_add.h"
#include "targets/cortex_m/kernels/thumb_depthwise.h"
#include "targets/cortex_m/kernels/thumb_dot.h"
#include "targets/cortex_m/kernels/wide_add.h"
#include "targets/registry.h"

namespace convmill::cortex_m {
namespace {

using enum DType;
using enum DspFinish::Form;

/// Every kind of micro-kernel that a core has, with parameters that reach each way of writing it: loops and tails, and
/// addresses beyond an instruction's reach.
std::vector<MicroKernel> kernels_of(Isa isa) {
  std::vector<MicroKernel> all;
  const auto add = [&](const auto&... specs) { (all.push_back(specs.kernel()), ...); };
  const DspFinish bare{}, relu{line, int8, {-128, 127}, 7}, relu6{shifted, int8, {-100, 20}},
      any{general, uint8, {3, 255}}, wide{line, int16, {0, 32767}, 3};
  const Scaling signed_bytes{{}, int8, 5, {-128, 127}}, rectified{{}, int8, -128, {-128, 127}},
      limited{{}, uint8, 7, {7, 200}}, halves{{}, int16, 0, {-32768, 32767}, true};
  const std::array<PlaneFilter, 5> filters{{{2, 5, 3, 3, 1, 1, 1, 3, 20, 4, 1024},
                                            {5, 31, 3, 3, 2, 2, 1, 2, 70, 2, 1024},
                                            {2, 7, 2, 6, 1, 3, 3, 2, 6000, 800, 1024},
                                            {1, 13, 7, 11, 1, 1, 1, 1, 13, 1, 300},
                                            {9, 2, 4, 1, 3, 1, 2, 2, 8, 4, 1024}}};

  add(Spread{isa, int8, int8, {1, 17, 2}, 3, 5, 9, -7}, Spread{isa, uint8, uint8, {0, 2, 1}, 300, 5000, 301, 200},
      Spread{isa, int16, int16, {9, 3, 0}, 11, 11, 33, -300}, Spread{isa, int8, int8, {4, 0, 0}, 17, 17, 17, 1});
  add(TableAdd{isa, int8, 43, false, isa == Isa::dsp ? relu : bare},
      TableAdd{isa, uint8, 3, true, isa == Isa::dsp ? any : bare});
  if (isa != Isa::dsp) {
    add(Scale{isa, signed_bytes, 7, 13, 15}, Scale{isa, rectified, 32, 8, 8}, Scale{isa, limited, 1, 75, 75},
        Scale{isa, halves, 5, 44, 900});
  }
  if (isa != Isa::helium) {
    add(Planes{isa, int8, {1, 37, 2}, 7, 9, -128}, Planes{isa, uint8, {5, 4, 1}, 8, 1500, 130},
        Planes{isa, int16, {0, 5, 21}, 5, 5, -2}, Planes{isa, int8, {6, 0, 0}, 4, 4, 3});
  }
  if (isa != Isa::thumb) {
    const DspFinish sixteen = isa == Isa::dsp ? DspFinish{general, int16, ir::Interval::of(int16)} : bare;
    add(WideAdd{isa, 43, 1, 1, convmill::Multiplier::of(0.0371), sixteen},
        WideAdd{isa, 21, -1, 1, convmill::Multiplier::of(0.5), bare},
        WideAdd{isa, 9, 1, -1, convmill::Multiplier::of(0.3), bare}, WideAdd{isa, 6, 1, 1, {}, bare});
    add(Fold{isa, int8, true, {3, 2, 2, 39}, {78, 300, 39, 1}}, Fold{isa, uint8, true, {1, 3, 19, 6}, {0, 5000, 6, 1}},
        Fold{isa, int16, true, {2, 3, 3, 11}, {11, 50, 11, 1}}, Fold{isa, int8, false, {1, 25, 5, 9}, {0, 45, 9, 1}},
        Fold{isa, uint8, false, {2, 1, 40, 5}, {5, 0, 10, 1}}, Fold{isa, int16, false, {2, 2, 1, 7}, {7, 14, 0, 1}});
  }
  if (isa == Isa::thumb) {
    add(ThumbDot{int8, 1, 8, 3, 50, 60, 26, -128, 3, 1024}, ThumbDot{uint8, 1, 5, 1, 3, 900, 5, -77, 2, 1024},
        ThumbDot{int16, 1, 1, 2, 41, 7, 300, -128, 2, 300});
    for (size_t k = 0; k < filters.size(); ++k) add(ThumbDepthwise{filters.at(k), k % 2 == 1});
  }
  if (isa == Isa::dsp) {
    add(DspDot{2, 4, 3, 70, 24, 13, Packing::paired, 0, relu, 3, 1024},
        DspDot{2, 4, 6, 4, 4, 24, Packing::paired, 0, relu6, 2, 1024},
        DspDot{1, 8, 2, 130, 130, 16, Packing::paired, 0, any, 1, 1024},
        DspDot{2, 3, 1, 22, 2500, 5000, Packing::paired, 0, bare, 2, 300},
        DspDot{3, 2, 3, 48, 48, 6, Packing::bytes, 0, wide, 2, 1024},
        DspDot{1, 5, 1, 2, 2, 5, Packing::bytes, -9, any, 2, 1024},
        DspDot{3, 2, 2, 90, 10, 4, Packing::halves, 0, bare, 2, 1024});
    for (size_t k = 0; k < filters.size(); ++k)
      add(DspDepthwise{filters.at(k), std::array{relu, any, bare, wide, relu6}.at(k)});
  }
  if (isa == Isa::helium) {
    add(HeliumDot{int8, 3, 2, 11, 27, 18, 24, 16, 0, 2, 1024}, HeliumDot{int8, 3, 2, 3, 150, 150, 600, 16, 0, 2, 1024},
        HeliumDot{int8, 1, 4, 5, 128, 128, 20, 16, 0, 1, 1024}, HeliumDot{int8, 2, 2, 2, 300, 40, 4, 16, 0, 2, 300},
        HeliumDot{int8, 3, 2, 8, 8, 8, 16, 8, 0, 3, 1024}, HeliumDot{uint8, 3, 2, 2, 45, 45, 4, 8, -20, 2, 1024},
        HeliumDot{uint8, 3, 2, 2, 50, 50, 4, 16, 0, 2, 1024}, HeliumDot{int16, 1, 2, 9, 21, 300, 18, 8, 0, 2, 1024});
    add(HeliumInterleave{int8, int8, {0, 3, 1}, {1, 5, 1}, 8, 300, -128},
        HeliumInterleave{int8, int8, {1, 2, 1}, {20, 2, 0}, 3, 6, 9},
        HeliumInterleave{int8, int8, {0, 4, 0}, {0, 2, 1}, 64, 128, 0},
        HeliumInterleave{int8, int8, {4, 0, 0}, {1, 3, 1}, 5, 15, -1});
    add(HeliumInterleave{uint8, int16, {0, 2, 0}, {1, 3, 1}, 7, 200, 130},
        HeliumInterleave{int16, int16, {1, 1, 0}, {0, 4, 2}, 5, 20, 0},
        HeliumInterleave{int8, int16, {0, 1, 1}, {1, 2, 0}, 2, 4, -5}, HeliumDepthwise{int16, 8, 3, 3, 1, 1, 5, 1, 8},
        HeliumDepthwise{int16, 4, 5, 5, 2, 1, 2, 2, 8});
    add(HeliumDepthwise{int8, 5, 3, 3, 1, 1, 11, 1, 16}, HeliumDepthwise{int8, 26, 3, 3, 2, 1, 5, 1, 8},
        HeliumDepthwise{int8, 3, 3, 2, 2, 3, 70, 1, 72}, HeliumDepthwise{int8, 7, 5, 7, 1, 2, 3, 3, 300});
  }
  return all;
}

/// Each operand lies in a slot between two ranges that the MPU forbids: against the one before it, or the one after.
constexpr std::string_view trial_main = R"(
#include <stdio.h>
#define REGISTER(address) (*(volatile uint32_t *)(address))
enum { GUARD = 1024, SLOT = 63 * 1024 };
static unsigned char memory[4 * (GUARD + SLOT) + GUARD] __attribute__((aligned(GUARD)));

static void forbid(uint32_t region, uint32_t start) {
#if __ARM_ARCH >= 8 /* Armv8-M faults where two regions overlap. */
  for (uint32_t twin = 0; twin < 2; ++twin) {
    REGISTER(0xe000ed98) = 2 * region + twin;
    REGISTER(0xe000ed9c) = start;
    REGISTER(0xe000eda0) = (start + GUARD - 32) | 1;
  }
#else
  REGISTER(0xe000ed98) = region;
  REGISTER(0xe000ed9c) = start;
  REGISTER(0xe000eda0) = 9 << 1 | 1;
#endif
}

int main(void) {
  FILE *in = fopen("in.bin", "rb"), *out = fopen("out.bin", "wb");
  for (uint32_t k = 0; k < 5; ++k) forbid(k, (uint32_t)memory + k * (GUARD + SLOT));
  REGISTER(0xe000ed94) = 5;
  __asm__ volatile("dsb\n isb" ::: "memory");
  for (int32_t head[6]; fread(head, sizeof head, 1, in) == 1;) {
    void *operands[4];
    for (int k = 0; k < 4; ++k) {
      operands[k] = memory + GUARD + k * (GUARD + SLOT) + (head[1] ? SLOT - head[2 + k] : 0);
      if (head[2 + k] > SLOT || fread(operands[k], 1, head[2 + k], in) != (size_t)head[2 + k]) return 1;
    }
    trials[head[0]](operands);
    for (int k = 0; k < 4; ++k) fwrite(operands[k], 1, head[2 + k], out);
  }
  return fclose(out);
}
)";

/// A kernel that calls the micro-kernel, with each operand in a parameter that is just long enough.
ir::Kernel trial_of(const MicroKernel& kernel) {
  ir::Kernel trial;
  std::vector<std::variant<ir::Ref, ir::Expr>> arguments;
  for (const ir::Operand& operand : kernel->operands) {
    int64_t reach = 1;
    for (size_t axis = 0; axis < operand.strides.size(); ++axis)
      reach += operand.strides[axis] * (operand.buffer->shape[axis] - 1);
    const ir::Ref first{
        trial.parameters.emplace_back(ir::make_buffer(operand.buffer->name, operand.buffer->dtype, {reach})), {0}};
    if (operand.is_scalar())
      arguments.emplace_back(ir::load(first));
    else
      arguments.emplace_back(first);
  }
  trial.body = {call(kernel, arguments)};
  return trial;
}

/// Values of every magnitude, since with large ones alone each result would saturate. In the first round a count is at
/// its largest.
Array trial_operand(const ir::Operand& operand, const ir::BufferInfo& buffer, int round, std::mt19937_64& random) {
  Array array{buffer.dtype, buffer.shape};
  const ir::Interval range = operand.range.value_or(ir::Interval::of(buffer.dtype));
  for (int64_t at = 0, size = array.size(); at < size; ++at) {
    const int64_t value = static_cast<int64_t>(random() % (range.high - range.low + 1)) + range.low;
    const int64_t small = std::max(value >> random() % (8 * size_of(buffer.dtype)), range.low);
    const std::array choices{range.high, range.low, value, value, small, small, small, small};
    array.set_integer(at, choices.at(operand.is_scalar() && round == 0 ? 0 : random() % choices.size()));
  }
  return array;
}

class MicroKernels : public testing::TestWithParam<std::pair<const char*, Isa>> {};

TEST_P(MicroKernels, TextAgreesWithMeaningAndStaysInItsOperands) {
  const Target& target = target_named(GetParam().first);
  const std::vector<MicroKernel> kernels = kernels_of(GetParam().second);
  std::mt19937_64 random{kernels.size()};
  Prelude prelude;
  std::string functions, table, input;
  std::vector<std::pair<std::string, Array>> meant;
  for (size_t index = 0; index < kernels.size(); ++index) {
    const ir::Kernel trial = trial_of(kernels[index]);
    std::vector<std::string> arguments;
    for (size_t k = 0; k < trial.parameters.size(); ++k) arguments.push_back(fmt::format("p[{}]", k));
    functions += fmt::format("static void kernel{0}{1}static void trial{0}(void **p) {{ kernel{0}({2}); }}\n", index,
                             c_kernel(trial, 8, prelude), fmt::join(arguments, ", "));
    table += fmt::format("trial{}, ", index);
    for (int round = 0; round < 4; ++round) {
      Array head = Array::of(int32, {6}, {static_cast<double>(index), round % 2 == 0 ? 1.0 : 0.0, 0, 0, 0, 0});
      std::map<std::string, Array> arrays;
      std::string operands;
      for (size_t k = 0; k < trial.parameters.size(); ++k) {
        const Array array = trial_operand(kernels[index]->operands[k], *trial.parameters[k], round, random);
        head.set_integer(2 + k, std::ssize(array.bytes()));
        operands += array.bytes();
        arrays.emplace(trial.parameters[k]->name, array);
        meant.emplace_back(fmt::format("kernel {}, {}, operand {}", index, kernels[index]->name, k), array);
      }
      input += std::string{head.bytes()} + operands;
      ir::interpret(trial.body, arrays);
    }
  }

  const TemporaryFolder folder;
  const std::string source = fmt::format(
      "#include <stdint.h>\n#define @RESTRICT\n{}{}\n{}static void (*const trials[])(void **) = {{{}}};\n{}",
      target.dialect.prologue, fmt::join(prelude.helpers, "\n"), functions, table, trial_main);
  write_files(folder.path(), {{"trials.c", with_prefix(source, "t")}, {"in.bin", input}});
  const Board board = Board::of(target.name);
  build_with_clang(board, target.dialect.cflags, "trials.c", folder.path());
  for (const char* file : {"trials.c", "trials.o"}) {
    std::vector<std::string> arguments = target.dialect.cflags;
    arguments.emplace_back(file);
    board.link(folder.path(), arguments);
    board.run(folder.path());
    const std::string output = read_file(folder.path() / "out.bin");
    size_t at = 0;
    for (const auto& [name, array] : meant) {
      EXPECT_TRUE(output.substr(at, array.bytes().size()) == array.bytes()) << name << ", from " << file;
      at += array.bytes().size();
    }
  }
}

INSTANTIATE_TEST_SUITE_P(CortexM, MicroKernels,
                         testing::Values(std::pair{"cortex-m0", Isa::thumb}, std::pair{"cortex-m4", Isa::dsp},
                                         std::pair{"cortex-m55", Isa::helium}));

TEST(MicroKernels, TheGuardsCatchAByteReadPastTheEnd) {
  for (const char* name : {"cortex-m0", "cortex-m55"}) {
    const TemporaryFolder folder;
    const std::string trial =
        "#include <stdint.h>\nstatic void overrun(void **p) { (void)((volatile char *)p[3])[0]; }\n"
        "static void (*const trials[])(void **) = {overrun};";
    write_files(folder.path(), {{"trials.c", trial + std::string{trial_main}},
                                {"in.bin", std::string{Array::of(int32, {6}, {0, 1, 0, 0, 0, 0}).bytes()}}});
    std::vector<std::string> arguments = target_named(name).dialect.cflags;
    arguments.emplace_back("trials.c");
    Board::of(name).link(folder.path(), arguments);
    EXPECT_THROW(Board::of(name).run(folder.path()), InternalError) << name;
  }
}

}  // namespace
}  // namespace convmill::cortex_m
