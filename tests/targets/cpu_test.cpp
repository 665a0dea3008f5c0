#include <fmt/core.h>
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <numeric>

#include "driver/arm64_meter.h"
#include "driver/cross.h"
#include "driver/host.h"
#include "driver/verify.h"
#include "emit/c_kernel.h"
#include "emit/package.h"
#include "graph/networks.h"
#include "graph/reference.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "lower/conv.h"
#include "support/process.h"
#include "targets/interpreted.h"
#include "targets/sanitized.h"

namespace convmill {
namespace {

using namespace graph;

constexpr std::array targets{"c",          "x86-avx2",      "x86-avxvnni", "x86-avx512",
                             "arm64-neon", "arm64-dotprod", "arm64-i8mm",  "wasm-simd"};

/// Sizes of a convolution: rows, columns, and channels in and out for each group.
struct Sizes {
  int64_t rows, columns, in, out, taps_down = 1, taps_across = 1, batch = 1;
};

/// Adds a convolution with a residual and a clamp, from new inputs to a new output.
void add_conv(Network& net, Conv2d op, const Sizes& sizes, DType dtype, bool constant_filter = true) {
  const int64_t channels = sizes.out * op.groups;
  Shape shape(4);
  shape[op.filter_layout.o] = channels;
  shape[op.filter_layout.h] = sizes.taps_down;
  shape[op.filter_layout.w] = sizes.taps_across;
  shape[op.filter_layout.i] = sizes.in;
  Element filter =
      dtype == DType::uint8 || is_float(dtype) ? net.any_element(dtype, 0.01F) : quantized(DType::int8, 0.01F, 0);
  if (dtype == DType::int8 && constant_filter) {
    filter.quantization->axis = op.filter_layout.o;
    for (int64_t k = 1; k < channels; ++k)
      filter.quantization->scales.push_back(0.001F * static_cast<float>(net.between(1, 20)));
  }
  const bool is_wide = dtype == DType::int16 && constant_filter && channels % 2 == 1;
  const ValueId data =
      net.port({net.any_element(dtype, 0.05F), {sizes.batch, sizes.rows, sizes.columns, sizes.in * op.groups}});
  const ValueId weights = constant_filter
                              ? net.graph.add_constant("w", net.noise(filter.dtype, shape), filter.quantization)
                              : net.port({filter, shape});
  net.residual_layer(op, data, weights, is_float(dtype) ? dtype : is_wide ? DType::int64 : DType::int32);
}

void add_random_conv(Network& net) {
  Sizes sizes{net.pick({1, 2, 5, 8}), net.pick({1, 3, 7, 10}), net.pick({1, 3, 4, 9}), net.pick({1, 5, 8, 17, 33}),
              net.pick({1, 2, 3}),    net.pick({1, 3, 4, 8}),  net.pick({1, 1, 2})};
  const auto slide = [&](int64_t extent, int64_t taps) {
    Slide result{net.pick({1, 1, 2, 3}), net.pick({1, 1, 2}), net.pick({0, 0, 1, 3})};
    result.pad_after = std::max(net.pick({0, 0, 2}), result.span(taps) - extent - result.pad_before);
    return result;
  };
  const std::array layouts{ohwi, oihw, hwio, hwoi};
  Conv2d op{slide(sizes.rows, sizes.taps_down), slide(sizes.columns, sizes.taps_across), net.pick({1, 1, 1, 2, 19}),
            layouts.at(net.between(0, 3))};
  if (op.groups > 2) std::tie(sizes.in, sizes.out) = std::pair{1, net.pick({1, 1, 2})};
  const std::array types{DType::float32, DType::float32, DType::int8, DType::int8, DType::uint8, DType::int16};
  add_conv(net, op, sizes, types.at(net.between(0, 5)), net.between(0, 4) > 0);
}

/// Where every tap falls on padding, nothing is left to multiply.
bool needs_instructions(const Compilation& compilation, size_t layer) {
  const Layer& nodes = compilation.layering.layers[layer];
  if (compilation.program.target == "c" || !is_conv(compilation.optimized, nodes)) return false;
  const auto hits = [](const Slide& slide, int64_t outputs, int64_t taps, int64_t extent) {
    for (int64_t k = 0; k < outputs * taps; ++k) {
      const int64_t at = k / taps * slide.stride + k % taps * slide.dilation - slide.pad_before;
      if (at >= 0 && at < extent) return true;
    }
    return false;
  };
  const ConvShape shape = ConvShape::of(compilation.optimized, nodes.head());
  return hits(shape.op.rows, shape.rows, shape.taps_down, shape.in_rows) &&
         hits(shape.op.columns, shape.columns, shape.taps_across, shape.in_columns);
}

RC_GTEST_PROP(Cpu, AnyConvolutionIsTensorizedAndKeepsItsMeaning, (unsigned seed)) {
  Network net{seed};
  add_random_conv(net);
  const std::vector<Array> inputs = random_inputs(net.graph, seed);
  const Array expected = evaluate(net.graph, inputs).at(0);
  for (const std::string target : targets) {
    const Compilation compilation = compile(net.graph, {.target = target});
    const Step& step = compilation.program.steps.at(0);
    const std::string text = to_string(step.kernel);
    RC_LOG() << text;
    RC_ASSERT((needs_instructions(compilation, 0) ? step.fallback.value_or("") : "") == "");
    RC_ASSERT(difference(interpreted(compilation.program.steps.at(0), inputs), expected).value_or("") == "");
    RC_ASSERT(to_string(ir::parse_kernel(text, compilation.target->instructions)) == text);
  }
}

/// Builds with every warning, and on the host with the sanitizers; runs; and compares each layer with the reference.
void expect_generated_code_agrees(const Graph& graph, const CompileOptions& options) {
  const Compilation compilation = compile(graph, options);
  for (size_t k = 0; k < compilation.program.steps.size(); ++k)
    EXPECT_EQ(needs_instructions(compilation, k) ? compilation.program.steps[k].fallback : std::nullopt, std::nullopt);
  setenv("CC", sanitizing_compiler, 1);
  std::optional<CrossTools> tools;
  if (const CrossTools* own = cross_tools_of(*compilation.target)) {
    tools = *own;
    tools->compiler.insert(tools->compiler.end(), {"-std=c99", "-Wall", "-Wextra", "-Werror"});
  }
  const std::unique_ptr<Build> built =
      tools ? std::make_unique<CrossBuild>(compilation.program, *tools) : build(compilation);
  unsetenv("CC");
  const std::vector<Array> inputs = random_inputs(graph, 1);
  EXPECT_EQ(first_difference(compilation, inputs, built->trace(inputs)).value_or(""), "");
}

class GeneratedCode : public testing::TestWithParam<const char*> {};

TEST_P(GeneratedCode, RandomConvolutions) {
  Network net{7};
  for (int count = 0; count < 6; ++count) add_random_conv(net);
  expect_generated_code_agrees(net.graph, {.target = GetParam()});
}

TEST_P(GeneratedCode, LargeWeightsAsStringsInPanelsAndChunks) {
  Network net;
  const Slide same{.pad_before = 1, .pad_after = 1}, halving{.stride = 2, .pad_before = 1};
  add_conv(net, {halving, halving}, {6, 8, 128, 72, 3, 3}, DType::float32);
  add_conv(net, {same, halving}, {3, 4, 192, 64, 3, 3}, DType::int8);
  add_conv(net, {}, {4, 4, 512, 256}, DType::float32);
  expect_generated_code_agrees(net.graph, {.target = GetParam()});
}

TEST_P(GeneratedCode, EndsThatHaveNoVectorInstruction) {
  Network net;
  const ValueId x = net.input({1, 5, 6, 12});
  for (const ValueId sum : {net.conv(x, 20, 3), net.add(Conv2d{.groups = 12}, {x, net.constant({12, 3, 3, 1})})})
    net.output(net.graph.add("narrow", Convert{}, {sum}, quantized(DType::int16, 0.01F, 0)));
  const Element whole = quantized(DType::int8, 1, 0);
  const ValueId bytes = net.port({whole, {1, 4, 5, 12}});
  for (const int64_t groups : {1, 12}) {
    const ValueId filter =
        net.graph.add_constant("w", net.noise(DType::int8, {24, 2, 2, 12 / groups}), whole.quantization);
    const ValueId sum = net.graph.add("conv", Conv2d{.groups = groups}, {bytes, filter}, quantized(DType::int32, 1, 0));
    const auto number = [&](double value) {
      return net.graph.add_constant("n", Array::of(DType::int32, {1, 1, 1, 1}, {value}));
    };
    const ValueId stored = net.graph.add("cast", Cast{}, {sum}, Element{DType::int32});
    net.output(net.graph.add("scale", Rescale{}, {stored, number(1234567890), number(40)}, Element{DType::int8}));
  }
  expect_generated_code_agrees(net.graph, {.target = GetParam()});
}

TEST_P(GeneratedCode, FunctionsOfAnyFloat) {
  using enum Unary::Kind;
  std::vector<double> values{NAN, INFINITY, -INFINITY, 0, 88.7, 88.8, 1e-30, 1e30, -1e30, -200};
  for (int k = -1500; k < 1500; ++k)
    values.insert(values.end(), {k / 17.3, std::copysign(std::pow(0.99, std::abs(k)), k) * 5});
  Network net;
  const ValueId x = net.input({std::ssize(values)});
  const Graph& graph = net.finish({net.add(Unary{exp}, {x}), net.add(Unary{tanh}, {x}), net.add(Unary{erf}, {x}),
                                   net.add(Unary{sqrt}, {x}), net.add(Unary{logistic}, {x})});
  const Array input = Array::of(DType::float32, net.shape(x), values);
  const std::vector<Array> got = build(compile(graph, {.target = GetParam()}))->run({input}),
                           expected = evaluate(graph, {input});
  for (size_t k = 0; k < got.size(); ++k) {
    for (int64_t at = 0; at < input.size(); ++at) {
      const double meant = expected[k].real(at), bound = std::isfinite(meant) ? 1e-6 * std::abs(meant) + 1e-38 : 0;
      ASSERT_THAT(got[k].real(at), testing::NanSensitiveDoubleNear(meant, bound)) << k << " of " << input.real(at);
    }
  }
}

TEST_P(GeneratedCode, RowsOfAnyLength) {
  Network net;
  std::vector<ValueId> results;
  for (const int64_t length : {8, 21, 64, 150}) {
    const ValueId x = net.input({2, 3, length});
    for (const graph::Op& op : std::vector<graph::Op>{
             Mean{{2}}, Reduction{Reduction::Kind::sum, {0, 2}}, Reduction{Reduction::Kind::max, {2}},
             Reduction{Reduction::Kind::max, {1}}, Softmax{2, 0.5F}, Softmax{1}})
      results.push_back(net.add(op, {x}));
  }
  const Graph& graph = net.finish(results);
  for (const Layer& layer : group_layers(graph).layers)
    EXPECT_THAT(schedule_layer(target_named(GetParam()), graph, layer).declined, testing::IsEmpty());
  expect_generated_code_agrees(graph, {.target = GetParam()});
}

TEST_P(GeneratedCode, NarrowGroups) {
  Network net;
  const Slide padded{1, 1, 1, 1}, strided{2, 1, 0, 1};
  for (const DType dtype : {DType::float32, DType::int8, DType::uint8}) {
    add_conv(net, {padded, padded, 9}, {3, 9, 4, 4, 3, 3}, dtype);
    add_conv(net, {strided, strided, 6}, {5, 6, 8, 8, 3, 3}, dtype);
    add_conv(net, {.groups = 12}, {2, 3, 2, 2}, dtype, false);
    add_conv(net, {padded, strided, 4}, {2, 5, 3, 2, 2, 3}, dtype);
  }
  for (const Layer& layer : group_layers(net.graph).layers)
    EXPECT_THAT(schedule_layer(target_named(GetParam()), net.graph, layer).declined, testing::IsEmpty());
  expect_generated_code_agrees(net.graph, {.target = GetParam()});
}

TEST_P(GeneratedCode, DepthwiseBandsNeedNotDivideTheRows) {
  Network net;
  const Slide padded{1, 1, 1, 1};
  for (const int64_t rows : {107, 112}) add_conv(net, {padded, padded, 28}, {rows, 112, 28, 28, 3, 3}, DType::int8);
  for (const Layer& layer : group_layers(net.graph).layers)
    EXPECT_THAT(schedule_layer(target_named(GetParam()), net.graph, layer).declined, testing::IsEmpty());
}

TEST_P(GeneratedCode, Tables) {
  Network net;
  for (const DType dtype : {DType::int8, DType::uint8}) {
    Lookup lookup;
    for (int64_t k = 0; k < 256; ++k) lookup.table.push_back(k * 37 % 256 + lowest(dtype));
    for (const Shape& shape : {Shape{256}, Shape{7, 101, 3}})
      net.output(net.add(lookup, {net.port({quantized(dtype, 0.1F, 3), shape})}));
  }
  for (const Layer& layer : group_layers(net.graph).layers) {
    const bool is_vectorized = schedule_layer(target_named(GetParam()), net.graph, layer).declined.empty();
    EXPECT_EQ(is_vectorized, GetParam() == std::string_view{"c"} || GetParam() == std::string_view{"x86-avx512"});
  }
  expect_generated_code_agrees(net.graph, {.target = GetParam()});
}

TEST_P(GeneratedCode, PadsOnAnyAxes) {
  Network net;
  const ValueId x = net.input({1, 4, 5, 6}), bytes = net.port({quantized(DType::int8, 1, 3), {2, 3, 9}});
  expect_generated_code_agrees(
      net.finish({net.add(Pad{{0, 0, 0, 0}, {0, 0, 0, 3}}, {x}), net.add(Pad{{0, 2, 1, 0}, {1, 0, 3, 0}, 1.5}, {x}),
                  net.add(Pad{{0, 1, 2}, {0, 1, 2}}, {bytes})}),
      {.target = GetParam()});
}

TEST_P(GeneratedCode, TransposesOfAnySize) {
  Network net;
  const ValueId x = net.input({2, 11, 3, 7}), planes = net.port({quantized(DType::uint8, 1, 0), {1, 3, 9, 23}});
  expect_generated_code_agrees(net.finish({net.add(Transpose{{0, 2, 3, 1}}, {x}), net.add(Transpose{{3, 1, 2, 0}}, {x}),
                                           net.add(Transpose{{0, 2, 3, 1}}, {planes})}),
                               {.target = GetParam()});
}

TEST_P(GeneratedCode, OtherLayersWithPortsInTheArena) {
  Network net;
  for (const Element& type : {Element{}, quantized(DType::int8, 0.05F, -7)}) {
    const ValueId x = net.graph.add_input(std::string{name_of(type.dtype)}, {type, {1, 7, 6, 11}});
    const Slide slide{.stride = 2, .pad_before = 1, .pad_after = 1};
    const ValueId largest = net.add(Pool2d{Pool2d::Kind::max, 3, 3, slide, slide}, {x});
    const ValueId average = net.add(Pool2d{Pool2d::Kind::average, 3, 3, slide, slide}, {x});
    const ValueId product = net.add(Binary{Binary::Kind::multiply}, {largest, net.add(Mean{{1, 2}}, {average})});
    const ValueId padded = net.add(Pad{{0, 1, 0, 2}, {0, 0, 1, 0}, 0.5}, {net.add(Transpose{{0, 3, 1, 2}}, {product})});
    const Element shares = type.quantization ? quantized(DType::int8, 1.0F / 256, -128) : type;
    net.graph.add_output(fmt::format("out{}", x), net.graph.add("softmax", Softmax{1}, {padded}, shares));
  }
  expect_generated_code_agrees(net.graph, {.target = GetParam(), .ports_in_arena = true});
}

TEST_P(GeneratedCode, SumsOfBytesDoNotSaturate) {
  Graph graph;
  const ValueId data = graph.add_input("x", {quantized(DType::uint8, 1, 0), {1, 1, 1, 4}});
  const ValueId weights =
      graph.add_constant("w", Array::of(DType::int8, {1, 1, 1, 4}, {127, 127, 127, 127}), Quantization{{1}, {0}});
  graph.add_output("y", graph.add("conv", Conv2d{}, {data, weights}, quantized(DType::int16, 4, 0)));
  EXPECT_EQ(build(compile(graph, {.target = GetParam()}))
                ->run({Array::of(DType::uint8, {1, 1, 1, 4}, {255, 255, 255, 255})})
                .at(0)
                .integer(0),
            129540 / 4);
}

TEST_P(GeneratedCode, SumsTooLargeForTheShortScaling) {
  Graph graph;
  const ValueId data = graph.add_input("x", {quantized(DType::int8, 1, 0), {1, 4, 4, 4}});
  const ValueId weights =
      graph.add_constant("w", Array::of(DType::int8, {1, 1, 1, 4}, {127, -90, 3, 50}), Quantization{{1}, {0}});
  const ValueId bias = graph.add_constant("b", Array::of(DType::int32, {1}, {-1e9}));
  graph.add_output("y", graph.add("conv", Conv2d{}, {data, weights, bias}, quantized(DType::int16, 32768, 0)));
  expect_generated_code_agrees(graph, {.target = GetParam()});
}

// The strategies of arm64-dotprod are all among those of arm64-i8mm.
INSTANTIATE_TEST_SUITE_P(Cpus, GeneratedCode,
                         testing::Values("c", "x86-avx2", "x86-avx512", "arm64-neon", "arm64-i8mm", "wasm-simd"));

std::string kernel_name(const Graph& graph, const CompileOptions& options) {
  return compile(graph, options).program.steps.at(0).kernel.name;
}

TEST(Winograd, AgreesWithTheDirectSumAtUnevenSizes) {
  for (const auto& [dtype, size, name] : {std::tuple{DType::float32, 11, "winograd4x4_0"},
                                          {DType::float32, 2, "winograd2x2_0"},
                                          {DType::int8, 11, "winograd4x4_0"},
                                          {DType::uint8, 2, "winograd2x2_0"}}) {
    Network net;
    // Every tap meets the image, or the filter would be cropped.
    const graph::Slide rows{.pad_before = size == 2 ? 1 : 2, .pad_after = size == 2 ? 1 : 0};
    add_conv(net, {rows, {.pad_before = 1, .pad_after = 1}}, {size, size, 45, 43, 3, 3, size == 2 ? 7 : 1}, dtype);
    EXPECT_EQ(kernel_name(net.graph, {.target = "x86-avx2"}), name);
    EXPECT_EQ(kernel_name(net.graph, {.target = "x86-avx2", .for_target = {.optimize = Optimize::flash}}), "conv2d_0");
    expect_generated_code_agrees(net.graph, {.target = "x86-avx2"});
    // VNNI leaves Winograd less to gain, so bytes take it only as a choice of `tune`.
    const CompileOptions wide{.target = "x86-avx512", .for_target = {.tile = is_float(dtype) ? 0 : 1}};
    EXPECT_THAT(kernel_name(net.graph, wide), testing::StartsWith("winograd"));
    expect_generated_code_agrees(net.graph, wide);
  }
}

TEST(Winograd, InterleavesTheTilesOfADilatedLayer) {
  Network net;
  for (const DType dtype : {DType::float32, DType::int8})
    add_conv(net, {{1, 2, 2, 1}, {1, 3, 0, 3}}, {16, 26, 32, 16, 3, 3}, dtype);
  const Compilation compilation = compile(net.graph, {.target = "x86-avx2"});
  for (const Step& step : compilation.program.steps) EXPECT_THAT(step.kernel.name, testing::StartsWith("winograd"));
  const std::vector<Array> inputs = random_inputs(net.graph, 0);
  EXPECT_EQ(first_difference(compilation, inputs, HostBuild{compilation}.trace(inputs)), std::nullopt);
}

RC_GTEST_PROP(Cpu, EveryOtherChoiceKeepsTheMeaning, (unsigned seed)) {
  Network net{seed};
  add_random_conv(net);
  const std::vector<Array> inputs = random_inputs(net.graph, seed);
  const auto choice = static_cast<int>(net.between(1, target_named("x86-avx2").choices - 1));
  const Compilation compilation =
      compile(net.graph, {.target = targets.at(net.between(1, targets.size() - 1)), .for_target = {.tile = choice}});
  RC_ASSERT(!needs_instructions(compilation, 0) || !compilation.program.steps[0].fallback);
  RC_ASSERT(difference(interpreted(compilation.program.steps.at(0), inputs), evaluate(net.graph, inputs).at(0))
                .value_or("") == "");
}

TEST(VectorCpus, QuantizeInVectorsWithTiesAwayFromZeroOrToEven) {
  Network net;
  const Shape shape{1, 2, 2, 3};
  const ValueId x = net.input(shape);
  for (const bool to_even : {false, true})
    net.output(net.graph.add("q", Convert{.ties_to_even = to_even}, {x}, quantized(DType::int8, 0.5F, 1)));
  const Array real =
      Array::of(DType::float32, shape,
                {0.25, -0.25, 0.75, -1.25, 0.24999999, -0.24999999, NAN, INFINITY, -INFINITY, 1e30, -0.0, 63});
  for (const char* target : {"x86-avx2", "arm64-neon", "wasm-simd"}) {
    const Compilation compilation = compile(net.graph, {.target = target});
    for (const Step& step : compilation.program.steps)
      EXPECT_THAT(to_string(step.kernel), testing::HasSubstr("count_steps")) << target;
    const std::vector<Array> results = build(compilation)->run({real});
    EXPECT_THAT(values_of(results.at(0)), testing::ElementsAre(2, 0, 3, -2, 1, 1, 1, 127, -128, 127, 1, 127)) << target;
    EXPECT_THAT(values_of(results.at(1)), testing::ElementsAre(1, 1, 3, -1, 1, 1, 1, 127, -128, 127, 1, 127)) << target;
  }
}

TEST(X86, TakesDepthwiseBytesFourRowsAtATime) {
  Network net;
  const Slide same{.pad_before = 1, .pad_after = 1}, halving{.stride = 2, .pad_before = 2, .pad_after = 2},
      dilated{1, 2, 1, 2};
  add_conv(net, {same, same, 72}, {21, 31, 1, 1, 3, 3}, DType::int8);
  add_conv(net, {halving, halving, 19}, {9, 6, 1, 1, 5, 5, 2}, DType::int8);
  add_conv(net, {{}, dilated, 8}, {9, 5, 1, 1, 6, 2}, DType::int8);
  for (const char* target : {"x86-avxvnni", "x86-avx512"})
    for (const Step& step : compile(net.graph, {.target = target}).program.steps)
      EXPECT_THAT(to_string(step.kernel), testing::HasSubstr("dot_down"));
  expect_generated_code_agrees(net.graph, {.target = "x86-avx512"});
}

std::vector<std::string> multiplying_instructions(const Graph& graph, const CompileOptions& options) {
  std::vector<std::string> all;
  const Program program = compile(graph, options).program;
  for (const Step& step : program.steps)
    if (step.macs > 0) all.push_back(mnemonics(step.kernel).at(0));
  return all;
}

/// Its weights lie from -127 to 127, as those of TFLite's converter do.
void add_symmetric_conv(Network& net, Conv2d op, const Sizes& sizes) {
  Array filter = net.noise(DType::int8, {sizes.out * op.groups, sizes.taps_down, sizes.taps_across, sizes.in});
  for (int64_t at = 0; at < filter.size(); ++at) filter.set_integer(at, std::max<int64_t>(filter.integer(at), -127));
  const ValueId data =
      net.port({net.any_element(DType::int8, 0.05F), {1, sizes.rows, sizes.columns, sizes.in * op.groups}});
  net.residual_layer(op, data, net.graph.add_constant("w", filter, Quantization{{0.002F}, {0}}), DType::int32);
}

TEST(Arm64, TakesTheQuickestProductsOfBytes) {
  Network net;
  const Slide same{.pad_before = 1, .pad_after = 1}, halving{.stride = 2, .pad_before = 1};
  add_symmetric_conv(net, {}, {5, 3, 40, 21});                         // an odd number of pixels
  add_symmetric_conv(net, {halving, halving}, {4, 4, 256, 80, 3, 3});  // in chunks
  add_symmetric_conv(net, {halving, halving}, {6, 10, 3, 8, 3, 3});
  add_symmetric_conv(net, {same, halving, 20}, {7, 22, 1, 1, 3, 3});
  for (const auto& [target, instructions] :
       std::map<std::string, std::vector<std::string>>{{"arm64-neon", {"smull", "smull", "smull", "smull"}},
                                                       {"arm64-dotprod", {"sdot", "sdot", "sdot", "sdot"}},
                                                       {"arm64-i8mm", {"smmla", "smmla", "sdot", "sdot"}}}) {
    EXPECT_EQ(multiplying_instructions(net.graph, {.target = target}), instructions);
    expect_generated_code_agrees(net.graph, {.target = target});
  }
}

TEST(Arm64, SumsOfTwoProductsDoNotOverflow) {
  Graph graph;
  const Array least = Array::of(DType::int8, {1, 1, 1, 4}, {-128, -128, -128, -128});
  const ValueId data = graph.add_input("x", {quantized(DType::int8, 1, 0), least.shape()});
  const ValueId weights = graph.add_constant("w", least, Quantization{{1}, {0}});
  graph.add_output("y", graph.add("conv", Conv2d{}, {data, weights}, quantized(DType::int16, 4, 0)));
  EXPECT_EQ(build(compile(graph, {.target = "arm64-neon"}))->run({least}).at(0).integer(0), 65536 / 4);
}

TEST(Arm64, ComputesInFloat16OnRequest) {
  Network net;
  const Slide same{.pad_before = 1, .pad_after = 1};
  add_conv(net, {same, same}, {6, 5, 10, 19, 3, 3}, DType::float32);
  add_conv(net, {}, {4, 4, 3, 8}, DType::float32);
  add_conv(net, {same, same, 20}, {5, 5, 1, 1, 3, 3}, DType::float32);
  const CompileOptions options{.target = "arm64-i8mm", .for_target = {.precision = Precision::float16}};
  EXPECT_THAT(multiplying_instructions(net.graph, options), testing::ElementsAre("fmlal", "fmla", "fmla"));
  expect_generated_code_agrees(net.graph, options);
}

TEST(Arm64, RunsExactWinogradOnThreads) {
  Network net;
  const Slide same{.pad_before = 1, .pad_after = 1};
  add_conv(net, {same, same}, {16, 15, 61, 43, 3, 3}, DType::int8);
  const CompileOptions options{.target = "arm64-neon", .for_target = {.threads = 2}};
  const ir::Kernel kernel = compile(net.graph, options).program.steps.at(0).kernel;
  EXPECT_THAT(kernel.name, testing::StartsWith("winograd"));
  EXPECT_TRUE(is_threaded(kernel));
  expect_generated_code_agrees(net.graph, options);
}

TEST(Arm64, CodeBuildsForAndroidAndApple) {
  Network net;
  add_symmetric_conv(net, {}, {2, 2, 16, 16});
  const Compilation compilation = compile(net.graph, {.target = "arm64-i8mm"});
  const Package package = make_package(compilation.program);
  const TemporaryFolder folder;
  write_files(folder.path(), package.files);
  // These stand in for the systems' own headers.
  write_file(folder.path() / "string.h", "#include <stddef.h>\nvoid *memcpy(void *, const void *, size_t);\n");
  write_files(folder.path() / "sys",
              {{"auxv.h", "enum { AT_HWCAP = 16, AT_HWCAP2 = 26 };\nunsigned long getauxval(unsigned long);\n"},
               {"sysctl.h", "int sysctlbyname(const char *, void *, size_t *, void *, size_t);\n"}});
  for (const std::string system : {"--target=aarch64-linux-android24", "--target=arm64-apple-macos12"}) {
    const ProcessResult result = run_process(concatenated({{"clang", system, "-ffreestanding", "-nostdlibinc", "-I.",
                                                            "-Wall", "-Wextra", "-Werror", "-c"},
                                                           package.arguments()}),
                                             folder.path())
                                     .value();
    EXPECT_EQ(result.status, 0) << result.output;
  }
}

TEST(Arm64, MeterCountsEachLayer) {
  Network net;
  add_symmetric_conv(net, {}, {12, 12, 256, 64});
  add_symmetric_conv(net, {}, {6, 6, 256, 64});
  const Compilation compilation = compile(net.graph, {.target = "arm64-dotprod"});
  const CrossTools tools = compilation.target->runs<OnHost>()->cross.value();
  const std::vector<meter::Cost> costs = meter_arm64(compilation.program, tools, random_inputs(net.graph, 0));
  ASSERT_EQ(costs.size(), 2);
  for (size_t k = 0; k < costs.size(); ++k) {
    // An SDOT does 16 products, and a Neoverse N1 issues two a cycle.
    const int64_t sdots = compilation.program.steps[k].macs / 16;
    EXPECT_THAT(costs[k].instructions, testing::AllOf(testing::Gt(sdots), testing::Lt(3 * sdots)));
    EXPECT_THAT(costs[k].cycles, testing::AllOf(testing::Gt(sdots / 2), testing::Lt(sdots)));
  }
}

TEST(X86, ComputesInBfloat16OnRequest) {
  Network net;
  const Slide same{.pad_before = 1, .pad_after = 1};
  add_conv(net, {same, same}, {6, 5, 10, 19, 3, 3}, DType::float32);
  add_conv(net, {}, {4, 4, 3, 8}, DType::float32);
  add_conv(net, {same, same, 20}, {5, 5, 1, 1, 3, 3}, DType::float32);
  CompileOptions options{.target = "x86-avx512", .for_target = {.precision = Precision::bfloat16}};
  EXPECT_THAT(multiplying_instructions(net.graph, options), testing::Each("vfmadd231ps"));
  options.for_target.optimize = Optimize::flash;
  EXPECT_THAT(multiplying_instructions(net.graph, options),
              testing::ElementsAre("vdpbf16ps", "vfmadd231ps", "vfmadd231ps"));
  expect_generated_code_agrees(net.graph, options);
}

TEST(Winograd, TakesBfloat16Tensors) {
  Network net;
  net.finish({net.conv(net.conv(net.input({1, 8, 8, 32}), 16, 3), 16)});
  const Compilation compilation =
      compile(net.graph, {.target = "x86-avx512", .for_target = {.precision = Precision::bfloat16}});
  EXPECT_THAT(compilation.program.steps, testing::Contains(testing::Field(&Step::strategy, "winograd")));
  const std::vector<Array> inputs = random_inputs(net.graph, 0);
  EXPECT_EQ(first_difference(compilation, inputs, HostBuild{compilation}.trace(inputs)), std::nullopt);
}

TEST(X86, EachTargetTakesItsBestProductOfBytes) {
  Network net;
  add_symmetric_conv(net, {}, {5, 3, 40, 21});
  const std::vector<Array> inputs = random_inputs(net.graph, 0);
  for (const auto& [target, instruction] : {std::pair{"x86-avxvnni", "vpdpbusd"}, {"x86-avx512bw", "vpmaddwd"}}) {
    const Step step = compile(net.graph, {.target = target}).program.steps.at(0);
    EXPECT_THAT(mnemonics(step.kernel), testing::ElementsAre(instruction));
    EXPECT_EQ(interpreted(step, inputs), evaluate(net.graph, inputs).at(0));
  }
}

TEST(X86, FusesTheRowsOfLayersWhoseTensorsOutgrowTheCache) {
  Network net;
  net.finish({net.conv_nchw(net.conv_nchw(net.input({1, 8, 48, 96}), 96), 80)});
  const Compilation compilation = compile(net.graph, {.target = "x86-avx2"});
  ASSERT_EQ(compilation.program.chains.size(), 1);
  EXPECT_TRUE(compilation.program.steps.back().scattered);
  EXPECT_LT(compilation.program.arena_bytes, 48 * 96 * 96);
  const std::vector<Array> inputs = random_inputs(net.graph, 0);
  const HostBuild build{compilation};
  EXPECT_EQ(first_difference(compilation, inputs, build.trace(inputs)), std::nullopt);
  EXPECT_EQ(build.run(inputs),
            HostBuild{compile(net.graph, {.target = "x86-avx2", .for_target = {.threads = 2}})}.run(inputs));
}

TEST(Winograd, TakesTheLargeIntegerTileOnlyWhereItIsExact) {
  // 255 * 127 * 9 * channels passes 2^25 between 115 and 116 channels.
  for (const auto& [channels, name] : {std::pair{115, "winograd4x4_0"}, {116, "winograd2x2_0"}}) {
    const Shape image{1, 14, 14, channels}, filter{32, 3, 3, channels};
    const auto all = [](DType dtype, const Shape& shape, double value) {
      return Array::of(dtype, shape, std::vector(element_count(shape), value));
    };
    Graph graph;
    const ValueId data = graph.add_input("x", {quantized(DType::int8, 1, -128), image});
    const ValueId weights = graph.add_constant("w", all(DType::int8, filter, 127), Quantization{{1}, {0}});
    graph.add_output("y", graph.add("conv", Conv2d{}, {data, weights}, quantized(DType::int16, 2048, 0)));
    const Compilation compilation = compile(graph, {.target = "x86-avx2"});
    EXPECT_EQ(compilation.program.steps[0].kernel.name, name);
    EXPECT_EQ(HostBuild{compilation}.run({all(DType::int8, image, 127)}).at(0),
              all(DType::int16, {1, 12, 12, 32}, std::round(255.0 * 127 * 9 * channels / 2048)));
  }
}

TEST(Threads, GiveTheSameBitsAsOne) {
  Network net;
  const Slide same{.pad_before = 1, .pad_after = 1}, halving{.stride = 2, .pad_before = 1};
  add_conv(net, {same, same}, {17, 18, 16, 24, 3, 3}, DType::float32);
  add_conv(net, {halving, halving}, {6, 8, 128, 72, 3, 3}, DType::float32);
  add_conv(net, {same, same, 64}, {15, 15, 1, 1, 3, 3}, DType::float32);
  add_conv(net, {}, {13, 9, 32, 32}, DType::int8, false);
  const std::vector<Array> inputs = random_inputs(net.graph, 0);
  const Compilation shared = compile(net.graph, {.target = "x86-avx2", .for_target = {.threads = 3}});
  for (const Step& step : shared.program.steps) EXPECT_TRUE(is_threaded(step.kernel)) << step.kernel.name;
  EXPECT_EQ(HostBuild{shared}.run(inputs), HostBuild{compile(net.graph, {.target = "x86-avx2"})}.run(inputs));
}

TEST(Threads, ShareOneRowAndWhatOnlyMoves) {
  Network net;
  const Slide dilated{.dilation = 3, .pad_before = 3, .pad_after = 2};
  add_conv(net, {.columns = dilated}, {1, 701, 8, 8, 1, 3}, DType::float32);
  add_conv(net, {.groups = 4}, {1, 130, 15, 15}, DType::float32, false);
  const ValueId x = net.input({2, 150, 341});
  net.finish({net.add(Softmax{1}, {x}), net.add(Softmax{2}, {x}), net.add(Concat{2}, {x, x})});
  const Compilation shared = compile(net.graph, {.target = "x86-avx2", .for_target = {.threads = 2}});
  for (const Step& step : shared.program.steps) EXPECT_TRUE(is_threaded(step.kernel)) << step.kernel.name;
  const std::vector<Array> inputs = random_inputs(net.graph, 0);
  EXPECT_EQ(first_difference(shared, inputs, HostBuild{shared}.trace(inputs)), std::nullopt);
}

TEST(X86, MakesNoPaddedCopyOfAWholeInput) {
  for (const int64_t size : {7, 14, 56}) {
    Network net;
    const int64_t channels = 3584 / size;
    const Slide same{.pad_before = 1, .pad_after = 1}, halving{.stride = 2, .pad_before = 1, .pad_after = 1};
    add_conv(net, {same, halving}, {size, size, channels, 32, 3, 3}, DType::float32);
    EXPECT_LT(compile(net.graph, {.target = "x86-avx2"}).program.arena_bytes, size * size * channels * 4) << size;
  }
}

TEST(Verify, NamesTheFirstLayerThatDiffers) {
  Network net;
  const ValueId first = net.conv(net.input({1, 2, 2, 3}), 4, 1, "first");
  const Compilation compilation =
      compile(net.finish({net.conv(net.conv(first, 4, 1, "second"), 2, 1, "third")}), {.target = "c"});
  const std::vector<Array> inputs = random_inputs(net.graph, 0);
  std::vector<Array> trace = HostBuild{compilation}.trace(inputs);
  EXPECT_EQ(first_difference(compilation, inputs, trace), std::nullopt);
  trace[1].set_real(6, trace[1].real(6) + 1);
  EXPECT_THAT(first_difference(compilation, inputs, trace).value_or(""),
              testing::StartsWith("layer 1 (second): 1 of 16 values differ; the first, at (0, 0, 1, 2)"));
}

}  // namespace
}  // namespace convmill
