#include <fmt/core.h>
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <cmath>

#include "driver/host.h"
#include "driver/verify.h"
#include "emit/package.h"
#include "graph/networks.h"
#include "graph/reference.h"
#include "ir/interpret.h"
#include "ir/print.h"
#include "ir/walk.h"
#include "ir/work.h"
#include "support/error.h"
#include "support/process.h"
#include "targets/gemmini/hardware.h"

namespace convmill {
namespace {

using namespace graph;
using testing::HasSubstr;

const Slide same{.pad_before = 1, .pad_after = 1};

/// A convolution of int8 `data` by an OHWI `filter`.
struct Conv {
  Shape data, filter;
  Conv2d op;
  int32_t zero_point = 0;
  bool relu = false;
};

/// Adds it, from a new input to a new output. Scales are powers of two, so that the hardware's are TFLite's.
void add_conv(Network& net, const Conv& conv) {
  const std::string name = std::to_string(net.graph.inputs().size());
  const ValueId data = net.graph.add_input(name, {quantized(DType::int8, 1, conv.zero_point), conv.data});
  const ValueId filter = net.graph.add_constant("w", net.noise(DType::int8, conv.filter), Quantization{{1}, {0}});
  Array bias{DType::int32, {conv.filter[0]}};
  for (int64_t k = 0; k < bias.size(); ++k) bias.set_integer(k, net.between(-3000, 3000));
  const int64_t depth = element_count(conv.filter) / conv.filter[0];
  const float scale = 128 * std::exp2(std::round(std::log2(static_cast<float>(depth)) / 2));
  const ValueId sum = net.graph.add(name, conv.op, {data, filter, net.graph.add_constant("b", bias)},
                                    quantized(DType::int8, scale, conv.relu ? 0 : -9));
  net.graph.add_output(name, conv.relu ? net.add(Clamp{.low = 0}, {sum}) : sum);
}

void add_quantized_conv(Network& net) {
  const int64_t groups = net.pick({1, 1, 1, 2, 9, 19}), channels = groups > 2 ? 1 : net.pick({1, 3, 8, 21});
  const Shape data{net.pick({1, 1, 3}), net.pick({1, 4, 7}), net.pick({1, 6, 11}), groups * channels};
  const Shape filter{groups * (groups > 2 ? net.pick({1, 2}) : net.pick({1, 8, 19})), net.pick({1, 2, 3}),
                     net.pick({1, 3}), channels};
  const auto slide = [&](int axis) {
    Slide result{net.pick({1, 1, 2, 2, 3}), net.pick({1, 1, 1, 2}), net.pick({0, 0, 1})};
    result.pad_before = std::min(result.pad_before, filter[axis] - 1);
    result.pad_after = std::max(net.pick({0, 0, 1, 2}), result.span(filter[axis]) - data[axis] - result.pad_before);
    result.dilation = data[axis] == 1 ? 1 : result.dilation;
    return result;
  };
  add_conv(net, {data,
                 filter,
                 {slide(1), slide(2), groups},
                 static_cast<int32_t>(net.pick({0, 0, -128, 5})),
                 net.pick({0, 1}) == 1});
}

void add_max_pool(Network& net, const Shape& shape, int64_t size, const Slide& slide) {
  const std::string name = std::to_string(net.graph.inputs().size());
  const ValueId data = net.graph.add_input(name, {quantized(DType::int8, 1, 0), shape});
  net.graph.add_output(name, net.add(Pool2d{Pool2d::Kind::max, size, size, slide, slide}, {data}));
}

/// With `is_tiny`, for an accelerator so small that small layers take many tiles.
Compilation for_gemmini(const Graph& graph, bool requantizes = false, bool is_tiny = false) {
  const TemporaryFolder folder;
  write_files(folder.path(), {{"a.json", is_tiny ? R"({"dim": 8, "scratchpad_kib": 4, "accumulator_kib": 1})" : "{}"}});
  return compile(graph, {.target = "gemmini",
                         .for_target = {.description = folder.path() / "a.json", .requantizes = requantizes}});
}

/// The output of a model of one layer, from its scheduled loops in the interpreter.
Array interpreted(const Step& step, const Array& input) {
  const Array output{step.result.dtype, step.result.shape};
  ir::interpret(step.kernel.body, {{"data", input}, {"out", output}});
  return output;
}

RC_GTEST_PROP(Gemmini, AnyConvolutionIsTensorizedAndKeepsItsMeaning, (unsigned seed, bool requantizes, bool is_tiny)) {
  Network net{seed};
  add_quantized_conv(net);
  const Step step = for_gemmini(net.graph, requantizes, is_tiny).program.steps.at(0);
  RC_LOG() << to_string(step.kernel);
  RC_ASSERT(step.fallback.value_or("") == "");
  RC_ASSERT(step.remarks.is_approximate == requantizes);
  const std::vector<Array> inputs = random_inputs(net.graph, seed);
  const Array got = interpreted(step, inputs[0]);
  RC_ASSERT(difference(got, evaluate(net.graph, inputs).at(0), requantizes ? 1 : 0).value_or("") == "");
}

class Simulated : public testing::TestWithParam<bool> {};

TEST_P(Simulated, CommandsDoWhatTheInstructionsMean) {
  Network net{3};
  for (int count = 0; count < 20; ++count) add_quantized_conv(net);
  add_conv(net, {{1, 6, 8, 12}, {20, 1, 1, 12}, {{.stride = 2}, {.stride = 2}}});
  add_conv(net, {{1, 1, 1, 700}, {9, 1, 1, 700}});
  add_max_pool(net, {2, 41, 9, 11}, 3, {.stride = 2, .pad_before = 1, .pad_after = 1});
  add_max_pool(net, {1, 4, 20, 8}, 2, {.stride = 2});
  const Compilation compilation = for_gemmini(net.graph, GetParam(), true);
  setenv("CC", "cc -std=c99 -pedantic -Wall -Wextra -Werror", 1);
  const HostBuild build{compilation};
  unsetenv("CC");
  const std::vector<Array> inputs = random_inputs(net.graph, 1), outputs = build.run(inputs);
  const std::vector<Array> expected = evaluate(net.graph, inputs);
  for (size_t k = 0; k < inputs.size(); ++k) {
    const Step& step = compilation.program.steps.at(k);
    EXPECT_THAT(mnemonics(step.kernel), testing::SizeIs(1)) << step.fallback.value_or("") << to_string(step.kernel);
    EXPECT_EQ(difference(outputs[k], interpreted(step, inputs[k])), std::nullopt) << k;
    EXPECT_EQ(difference(outputs[k], expected[k], step.remarks.is_approximate ? 1 : 0), std::nullopt) << k;
  }
}

INSTANTIATE_TEST_SUITE_P(ExactThenInHardware, Simulated, testing::Bool());

/// The scratchpad has room for all 70 rows, but they would take 44,100 requests.
TEST(Gemmini, ALargePoolIsCutToFitTheCounterOfRequests) {
  Network net;
  add_max_pool(net, {1, 70, 70, 2}, 3, same);
  const Compilation compilation = for_gemmini(net.graph);
  const HostBuild build{compilation};
  const std::vector<Array> inputs = random_inputs(net.graph, 1);
  EXPECT_EQ(build.run(inputs), evaluate(net.graph, inputs));
  // A flush and two config_ld; 7 loads for each of 74 padded rows; and a config_st with each of two stores.
  EXPECT_EQ(build.count(inputs).at(0).commands, 3 + 7 * 74 + 2 * 2);
}

TEST(Gemmini, AConvolutionThatFitsIsOneCallAndALargerOneOnlyGainsTileLoops) {
  Network net;
  add_conv(net, {{1, 8, 8, 16}, {32, 3, 3, 16}, {same, same}});
  add_conv(net, {{1, 56, 56, 16}, {32, 3, 3, 16}, {same, same}});
  const std::vector<Step> steps = for_gemmini(net.graph, true).program.steps;
  ASSERT_EQ(steps[0].kernel.body.size(), 1);
  EXPECT_NE(steps[0].kernel.body[0].as<ir::Call>(), nullptr);
  EXPECT_THAT(ir::loop_vars(steps[1].kernel.body),
              testing::Each(testing::Field(&ir::Var::name, testing::EndsWith("_tile"))));
  EXPECT_EQ(ir::plain_steps(steps[1].kernel.body), 0);

  const Step exact = for_gemmini(net.graph).program.steps[0];
  EXPECT_NE(exact.kernel.body.at(0).as<ir::Alloc>()->body.at(0).as<ir::Call>(), nullptr);
  EXPECT_EQ(ir::plain_steps(exact.kernel.body), 8 * 8 * 32);
}

TEST(Gemmini, OperandsThatCanStayResidentAreLoadedOnce) {
  Network net;
  add_conv(net, {{1, 14, 14, 1024}, {64, 1, 1, 1024}});
  add_conv(net, {{1, 40, 40, 32}, {16, 1, 1, 32}});
  add_conv(net, {{1, 8, 8, 16}, {16, 1, 1, 16}, {{.stride = 2}, {.stride = 2}}});
  add_conv(net, {{1, 14, 14, 64}, {64, 3, 3, 1}, {same, same, 64}});
  const auto counts = HostBuild{for_gemmini(net.graph)}.count(random_inputs(net.graph, 0));
  EXPECT_EQ(counts.at(0).input_bytes + counts[0].weight_bytes, 14 * 14 * 1024 + 64 * 1024);
  EXPECT_EQ(counts.at(1).input_bytes + counts[1].weight_bytes, 40 * 40 * 32 + 16 * 32);
  EXPECT_EQ(counts.at(2).input_bytes, 4 * 4 * 16);
  EXPECT_EQ(counts.at(3).runs, 64 / 16);
  EXPECT_EQ(counts[3].bytes_out, 14 * 14 * 64 * 4);
}

TEST(Gemmini, SaysWhatTheHostDoesAndWhy) {
  Network net;
  net.finish({net.add(Softmax{3}, {net.conv(net.input({1, 2, 2, 3}), 4)})});
  add_conv(net, {{1, 4, 4, 3}, {4, 3, 3, 3}, {same, same}, -128});
  add_max_pool(net, {1, 8, 8, 3}, 4, {});
  add_conv(net, {{1, 1, 1, 40000}, {1, 1, 1, 40000}});
  const std::vector<Step> steps = for_gemmini(net.graph).program.steps;
  EXPECT_THAT(steps.at(0).fallback.value_or(""), HasSubstr("int8, not float32"));
  EXPECT_THAT(steps.at(1).remarks.on_host.value_or(""), HasSubstr("no instruction"));
  EXPECT_THAT(steps.at(2).remarks.on_host.value_or(""), testing::AllOf(HasSubstr("pads only"), HasSubstr("scaling")));
  EXPECT_THAT(steps.at(3).remarks.on_host.value_or(""), HasSubstr("at most 3"));
  EXPECT_THAT(steps.at(4).fallback.value_or(""), HasSubstr("the limit is 32767"));
}

TEST(Gemmini, WarnsOfASharedScaleThatRuinsAChannelAndKeepsOtherClampsExact) {
  const auto remarks = [](float second_scale, float high) {
    Network net;
    const Element type = quantized(DType::int8, 0.1F, 0);
    const ValueId data = net.graph.add_input("x", {type, {1, 1, 1, 64}});
    const ValueId filter =
        net.graph.add_constant("w", net.noise(DType::int8, {2, 1, 1, 64}), Quantization{{0.01F, second_scale}, {0}});
    net.graph.add_output("y", net.add(Clamp{0, high}, {net.graph.add("conv", Conv2d{}, {data, filter}, type)}));
    return for_gemmini(net.graph, true).program.steps.at(0).remarks;
  };
  EXPECT_EQ(remarks(0.008F, INFINITY).warning, std::nullopt);
  EXPECT_THAT(remarks(5, INFINITY).warning.value_or(""), HasSubstr("channel 0"));
  EXPECT_FALSE(remarks(5, 6).is_approximate);
}

TEST(Gemmini, AWrongDescriptionNamesTheKey) {
  for (const auto& [text, reason] :
       std::map<std::string, std::string>{{"[16]", "not a JSON object"},
                                          {R"({"dims": 16})", "no key 'dims'"},
                                          {R"({"dim": "16"})", "'dim' must be a power of two"},
                                          {R"({"dim": 128})", "'dim' must be from 4 to 64"},
                                          {R"({"scratchpad_kib": -256})", "'scratchpad_kib' must be a power of two"},
                                          {R"({"scratchpad_kib": 512})", "'scratchpad_kib' is 512"},
                                          {R"({"accumulator_kib": 1})", "'accumulator_kib' is 1"}}) {
    EXPECT_THAT(std::bind_front(gemmini::Hardware::parse, "a.json", text),
                testing::ThrowsMessage<UsageError>(HasSubstr(reason)));
  }
  EXPECT_THROW(target_with("c", {.requantizes = true}), UsageError);
}

TEST(Gemmini, BuildsForRiscVWithRoccInstructions) {
  const TemporaryFolder folder;
  const auto tool = [&](const std::vector<std::string>& words) { return run_process(words, folder.path()); };
  if (!tool({"riscv64-linux-gnu-gcc", "--version"})) GTEST_SKIP() << "gcc-riscv64-linux-gnu is not installed";
  Network net;
  add_conv(net, {{1, 8, 8, 16}, {16, 3, 3, 16}, {same, same}});
  add_max_pool(net, {1, 4, 4, 8}, 2, {});
  for (const bool requantizes : {false, true}) {
    const Program program = for_gemmini(net.graph, requantizes).program;
    write_files(folder.path(), make_package(program).files);
    const ProcessResult built =
        tool({"riscv64-linux-gnu-gcc", "-O2", "-std=c99", "-Wall", "-Wextra", "-Werror", "-c", "model.c"}).value();
    ASSERT_EQ(built.status, 0) << built.output;
    // Opcode custom-3, no destination and funct3 = 3 make the low bits 0x307b; the command is in the top seven.
    const std::string object = read_file(folder.path() / "model.o");
    std::set<int> commands;
    for (size_t at = 0; at + 4 <= object.size(); at += 2)
      if (object[at] == 0x7b && (object[at + 1] & 0x7f) == 0x30)
        commands.insert(static_cast<uint8_t>(object[at + 3]) >> 1);
    EXPECT_THAT(commands, testing::IsSupersetOf({0, 2, 3, 7, 15, 16, 17, 18, 19, 20, 21}));
    EXPECT_THAT(tool({"riscv64-linux-gnu-objdump", "-d", "model.o"}).value().output, HasSubstr("fence"));
  }
}

}  // namespace
}  // namespace convmill
