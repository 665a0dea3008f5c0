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
#include "targets/cortex_m/kernels/helium_sigmoid.h"
#include "targets/cortex_m/kernels/planes.h"
#include "targets/cortex_m/kernels/scale.h"
#include "targets/cortex_m/kernels/spread.h"
#include "targets/cortex_m/kernels/thumb_depthwise.h"
#include "targets/cortex_m/kernels/thumb_dot.h"
#include "targets/cortex_m/kernels/unpack.h"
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
  const auto lined = [](DType dtype, ir::Interval limits) { return ScalingForm{.dtype = dtype, .limits = limits}; };
  const auto twice = [](DType dtype, ir::Interval limits, bool truncates, bool lowers, bool wraps = false,
                        int narrows_by = 0) {
    return ScalingForm{ScalingForm::Kind::twice, dtype, limits, truncates, lowers, wraps, narrows_by};
  };
  const DspFinish bare{}, relu{line, lined(int8, {-128, 127}), 7}, relu6{shifted, lined(int8, {-100, 20})},
      any{general, twice(uint8, {3, 255}, false, true, true)}, wide{line, lined(int16, {0, 32767}), 3},
      sixteen{general, twice(int16, {-32768, 32767}, true, false, true)};
  std::array<PlaneFilter, 5> filters{{{int16, 2, 5, 3, 3, 1, 1, 3, 1, 32, 8, 20, 4, 1024},
                                      {int16, 5, 31, 3, 3, 2, 2, 2, 1, 128, 64, 70, 2, 1024},
                                      {int16, 2, 7, 2, 6, 1, 3, 2, 3, 48, 24, 6000, 800, 1024},
                                      {int16, 1, 13, 7, 11, 1, 1, 1, 1, 24, 24, 13, 1, 300},
                                      {int16, 9, 2, 4, 1, 3, 1, 2, 2, 4, 2, 8, 4, 1024}}};
  add(Spread{isa, {int8, int8, -7}, {1, 17, 2}, 3, 5, 9}, Spread{isa, {uint8, uint8, 200}, {0, 2, 1}, 300, 5000, 301},
      Spread{isa, {int16, int16, -300}, {9, 3, 0}, 11, 11, 33}, Spread{isa, {int8, int8, 1}, {4, 0, 0}, 17, 17, 17},
      Spread{isa, {int32, int32}, {0, 1, 0}, 171, 0, 0});
  // A row that ends within a word would not start on one here, as the M0 needs.
  const int64_t width = isa == Isa::helium ? 4 : 1, lacking = isa == Isa::thumb ? 0 : 1;
  for (const NibbleTable& form : std::initializer_list<NibbleTable>{
           {.dtype = int8, .length = 404 - lacking, .before = 3, .count = 92, .after = 6, .bias = 0xf8, .width = width},
           {.dtype = uint8, .length = 16, .count = 4, .bias = 120, .width = width},
           {.dtype = int16,
            .length = 92 - lacking,
            .count = 44,
            .after = 2,
            .field_bits = 16,
            .lane_bits = 16,
            .bias = 0xfffd,
            .width = width},
           {.dtype = int32,
            .length = 3 * 58,
            .tiles = 3,
            .before = 9,
            .count = 37,
            .after = 12,
            .lane_bits = 16,
            .bias = 0xf7f8},
           {.dtype = int32, .length = 70, .after = 70}})
    all.push_back(unpack_kernel(isa, form));
  if (isa != Isa::dsp) {
    add(Scale{isa, twice(int8, {-128, 127}, false, true), 5, 7, 13, 16, 15},
        Scale{isa, twice(int8, {-128, 127}, false, false), -128, 32, 8, 8, 8},
        Scale{isa, twice(uint8, {7, 200}, false, false), 7, 1, 75, 80, 75},
        Scale{isa, twice(int16, {-32768, 32767}, true, false), 0, 5, 44, 56, 900});
  }
  if (isa != Isa::thumb) {
    add(Spread{isa, {int8, int16, -7}, {1, 5, 2}, 11, 13, 30},
        Spread{isa, {uint8, int16, 200}, {0, 2, 0}, 602, 700, 610},
        Spread{isa, {uint8, int8, -3, 128}, {1, 3, 1}, 7, 7, 9},
        Spread{isa, {uint8, int8, 9, 128}, {0, 3, 1}, 37, 40, 37});
    add(Fold{isa, int8, true, 3, {0, 2, 0}, {0, 2, 0}, 39, {78, 300, 39}},
        Fold{isa, uint8, true, 1, {1, 3, 0}, {0, 19, 2}, 6, {0, 5000, 6}},
        Fold{isa, int16, true, 2, {0, 3, 0}, {0, 3, 0}, 11, {11, 50, 11}},
        Fold{isa, int8, false, 1, {0, 25, 1}, {1, 5, 0}, 9, {0, 45, 9}},
        Fold{isa, uint8, false, 2, {0, 1, 0}, {0, 40, 0}, 5, {5, 0, 10}, 131},
        Fold{isa, int16, false, 2, {0, 2, 0}, {0, 1, 0}, 7, {7, 14, 0}});
  }
  if (isa == Isa::thumb) {
    add(Planes{isa, {int8, uint8, 0, -128}, {1, 37, 2}, 7, 9}, Planes{isa, {uint8, uint8, 130}, {5, 4, 1}, 8, 1500},
        Planes{isa, {int16, int16, -2}, {0, 5, 21}, 5, 5});
    add(ThumbDot{int8, {1, 8, 3, 3, 60, 26}, 50, -128, 1024}, ThumbDot{uint8, {1, 5, 2, 1, 900, 5}, 3, -77, 1024},
        ThumbDot{int16, {1, 1, 2, 2, 7, 300}, 41, -128, 300});
    for (size_t k = 0; k < filters.size(); k += 2) filters.at(k).dtype = uint8;
    for (const PlaneFilter& filter : filters) add(ThumbDepthwise{filter});
  }
  if (isa == Isa::dsp) {
    add(Planes{isa, {int8, int16, -128}, {1, 37, 2}, 7, 9}, Planes{isa, {uint8, int16, 130}, {5, 4, 1}, 8, 1500},
        Planes{isa, {int16, int16, -2}, {0, 5, 21}, 5, 5}, Planes{isa, {int8, int16, 3}, {6, 0, 0}, 4, 4});
    add(DspDot{{2, 4, 3, 3, 24, 13}, 70, Packing::paired, 0, relu, 1024},
        DspDot{{2, 4, 2, 6, 4, 24}, 4, Packing::paired, 0, relu6, 1024},
        DspDot{{1, 8, 1, 2, 130, 16}, 130, Packing::paired, 0, any, 1024},
        DspDot{{2, 3, 2, 1, 2500, 5000}, 22, Packing::paired, 0, relu, 300},
        DspDot{{3, 2, 2, 3, 48, 6}, 48, Packing::bytes, 0, wide, 1024},
        DspDot{{1, 5, 2, 1, 2, 5}, 2, Packing::bytes, -9, sixteen, 1024},
        DspDot{{3, 2, 2, 2, 10, 4}, 90, Packing::halves, 0, bare, 1024},
        DspDot{{3, 2, 2, 2, 48, 4}, 144, Packing::paired, 0, relu, 1024, 3},
        DspDot{{2, 4, 2, 1, 6, 4}, 66, Packing::paired, 0, any, 1024, 11},
        DspDot{{3, 2, 1, 2, 8, 4}, 40, Packing::bytes, 5, bare, 300, 5});
    for (size_t k = 0; k < filters.size(); ++k)
      add(DspDepthwise{filters.at(k), std::array{relu, any, bare, wide, relu6}.at(k)});
  }
  if (isa == Isa::helium) {
    for (int bits = 0; bits <= 6; ++bits)
      all.push_back(helium_sigmoid({.is_tanh = true, .integer_bits = bits}, 8 + 37 * bits));
    all.push_back(helium_sigmoid({}, 1001));
    add(Scale{isa, twice(int8, {-128, 127}, false, false, false, 7), -128, 8, 21, 24, 21},
        Scale{isa, twice(uint8, {7, 200}, false, false, false, 15), 7, 1, 75, 80, 75});
    add(HeliumDot{int8, {3, 2, 2, 11, 18, 24}, 27, 16, 0, 1024},
        HeliumDot{int8, {3, 2, 2, 3, 150, 600}, 150, 16, 0, 1024},
        HeliumDot{int8, {1, 4, 1, 5, 128, 20}, 128, 16, 0, 1024}, HeliumDot{int8, {2, 2, 2, 2, 40, 4}, 300, 16, 0, 300},
        HeliumDot{int8, {3, 1, 3, 1, 8, 16}, 8, 8, 0, 1024}, HeliumDot{uint8, {3, 2, 2, 2, 45, 4}, 45, 8, -20, 1024},
        HeliumDot{int16, {1, 3, 2, 1, 300, 18}, 21, 8, 0, 1024});
    add(HeliumInterleave{{int8, int8, -128}, {0, 3, 1}, {1, 5, 1}, 8, 300},
        HeliumInterleave{{int8, int8, 9}, {1, 2, 1}, {20, 2, 0}, 3, 6},
        HeliumInterleave{{int8, int8}, {0, 4, 0}, {0, 2, 1}, 64, 128},
        HeliumInterleave{{int8, int8, -1}, {4, 0, 0}, {1, 3, 1}, 5, 15},
        HeliumInterleave{{uint8, int16, 130}, {0, 2, 0}, {1, 3, 1}, 7, 200},
        HeliumInterleave{{int16, int16}, {1, 1, 0}, {0, 4, 2}, 5, 20},
        HeliumInterleave{{int8, int16, -5}, {0, 1, 1}, {1, 2, 0}, 2, 4});
    add(HeliumDepthwise{int16, 8, 10, 3, 3, 1, 1, 5, 1, 8}, HeliumDepthwise{int16, 4, 13, 5, 5, 2, 1, 2, 2, 8},
        HeliumDepthwise{int8, 5, 7, 3, 3, 1, 1, 11, 1, 16}, HeliumDepthwise{int8, 26, 53, 3, 3, 2, 1, 5, 1, 8},
        HeliumDepthwise{int8, 3, 8, 3, 2, 2, 3, 70, 1, 72}, HeliumDepthwise{int8, 7, 19, 5, 7, 1, 2, 3, 3, 300},
        HeliumDepthwise{int8, 5, 7, 3, 3, 1, 1, 11, 1, 16, 2, 80},
        HeliumDepthwise{int8, 3, 8, 2, 4, 2, 1, 130, 1, 136, 2, 500});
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
  ir::Call call = call_of(kernel);
  for (const ir::Operand& operand : kernel->operands) {
    int64_t reach = 1;
    for (size_t axis = 0; axis < operand.strides.size(); ++axis)
      reach += operand.strides[axis] * (operand.buffer->shape[axis] - 1);
    trial.parameters.push_back(ir::make_buffer(operand.buffer->name, operand.buffer->dtype, {reach}));
    call.arguments.emplace_back(ir::View{{trial.parameters.back(), {0}}, operand.strides});
  }
  trial.body = {call};
  return trial;
}

/// Values of every magnitude, since with large ones alone each result would saturate.
Array trial_operand(const ir::Operand& operand, const ir::BufferInfo& buffer, std::mt19937_64& random) {
  Array array{buffer.dtype, buffer.shape};
  const ir::Interval range = operand.range.value_or(ir::Interval::of(buffer.dtype));
  for (int64_t at = 0, size = array.size(); at < size; ++at) {
    const int64_t value = static_cast<int64_t>(random() % (range.high - range.low + 1)) + range.low;
    const int64_t small = std::max(value >> random() % (8 * size_of(buffer.dtype)), range.low);
    const std::array choices{range.high, range.low, value, value, small, small, small, small};
    array.set_integer(at, choices.at(random() % choices.size()));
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
        const Array array = trial_operand(kernels[index]->operands[k], *trial.parameters[k], random);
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
      "#include <stddef.h>\n#include <stdint.h>\n#define @RESTRICT\n{}{}\n{}static void (*const trials[])(void **) = "
      "{{{}}};\n{}",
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
