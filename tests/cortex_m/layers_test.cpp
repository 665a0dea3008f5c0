#include <fmt/core.h>
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <cmath>

#include "cortex_m/clang.h"
#include "driver/qemu.h"
#include "driver/verify.h"
#include "emit/package.h"
#include "graph/networks.h"
#include "graph/reference.h"
#include "import/import.h"
#include "ir/walk.h"
#include "targets/interpreted.h"

namespace convmill {
namespace {

using namespace graph;

/// Independent layers, each from new inputs to a new output.
class LayerMaker : public Network {
 public:
  using Network::Network;

  /// If set, integer weights, less their zero point, lie in 16 values from this.
  std::optional<int64_t> least_nibble;

  DType any_type() { return std::array{DType::int8, DType::int8, DType::uint8, DType::int16}.at(between(0, 3)); }

  /// `filter` has the output channels, the taps, and the input channels of one group.
  ValueId convolution(ValueId data, const Conv2d& op, const Shape& filter, bool is_wide = true) {
    const DType dtype = graph.type(data).dtype;
    if (is_float(dtype)) return add(op, {data, graph.add_constant("w", noise(dtype, filter))});
    const bool is_unsigned = dtype == DType::uint8 && !least_nibble && between(0, 2) > 0;
    Element type = is_unsigned ? element_of(dtype, 0.01F) : quantized(DType::int8, 0.01F, 0);
    for (int64_t k = 1; k < filter[0] && !is_unsigned; ++k)
      type.quantization->scales.push_back(0.0001F * static_cast<float>(between(5, 200)));
    Array weights{type.dtype, filter},
        bias{dtype == DType::int16 && is_wide ? DType::int64 : DType::int32, {filter[0]}};
    const int64_t least = lowest(type.dtype) + pick({1, 1, 0});
    for (int64_t at = 0; at < weights.size(); ++at)
      weights.set_integer(at, least_nibble ? *least_nibble + between(0, 15) : between(least, highest(type.dtype)));
    for (int64_t k = 0; k < filter[0]; ++k)
      bias.set_integer(k, between(-3000, 3000) * pick({1, 1, 1, 1, 1, 1, 1, 100'000}));
    // Now and then the result's scale is so small that the multipliers are over 1.
    const float spread =
        (between(0, 9) == 0 ? 0.0001F : 0.06F) * std::sqrt(static_cast<float>(filter[1] * filter[2] * filter[3]));
    if (spread < 0.01F) bias = Array{bias.dtype(), bias.shape()};
    return graph.add("conv", op,
                     {data, graph.add_constant("w", weights, type.quantization), graph.add_constant("b", bias)},
                     element_of(dtype, spread));
  }

  void add_convolution(DType dtype) {
    Shape filter{pick({1, 4, 5, 8, 19}), pick({1, 1, 2, 3, 5}), pick({1, 1, 3, 4, 7}), pick({1, 3, 4, 9, 20})};
    const int64_t rows = pick({1, 2, 6}), columns = pick({1, 3, 7, 14}), groups = pick({1, 1, 1, 2, 6, 9});
    if (groups > 2) filter = {pick({1, 1, 2, 3}), filter[1], filter[2], 1};
    filter[0] *= groups;
    const ValueId data = port(dtype, {pick({1, 1, 2}), rows, columns, filter[3] * groups});
    ValueId result = activated(
        convolution(data, {slide(rows, filter[1]), slide(columns, filter[2]), groups}, filter, between(0, 3) > 0));
    if (between(0, 2) == 0) result = combined(result);
    output(result);
  }

  /// A depthwise layer on an image of one column.
  void add_column_filter(DType dtype) {
    const int64_t rows = pick({1, 9, 23, 70}), taps = pick({2, 3, 9, 23, 61}), groups = pick({3, 8, 33});
    const ValueId data = port(dtype, {pick({1, 1, 2}), rows, 1, groups});
    const Conv2d op{.rows = slide(rows, taps), .groups = groups};
    const ValueId result = activated(convolution(data, op, {pick({1, 1, 2}) * groups, taps, 1, 1}));
    output(between(0, 2) == 0 ? combined(result) : result);
  }

  void add_other(DType dtype) {
    const Shape shape{pick({1, 2}), pick({2, 5, 9}), pick({1, 4, 19}), pick({1, 6, 23})};
    const ValueId data = port(dtype, shape);
    const int64_t kind = between(0, 3), height = between(1, 3), width = pick({1, 2, 3, 18});
    const Slide down{pick({1, 2}), 1, between(0, height - 1), height - 1},
        across{pick({1, 2}), 1, width / 2, (width - 1) / 2};
    if (kind < 2)
      output(add(Pool2d{static_cast<Pool2d::Kind>(kind), height, width, down, across, between(0, 1) == 0}, {data}));
    if (kind == 2)
      output(graph.add("mean", Mean{between(0, 1) == 0 ? std::vector{1, 2} : std::vector{3}}, {data},
                       element_of(dtype, 0.03F)));
    if (kind == 3) output(combined(data));
  }

  ValueId port(DType dtype, const Shape& shape) {
    return Network::port({element_of(dtype, 0.01F * static_cast<float>(between(3, 9))), shape});
  }

 private:
  Element element_of(DType dtype, float scale) {
    if (is_float(dtype)) return {};
    const int64_t zero = between(0, 1) == 0 ? lowest(dtype) : between(lowest(dtype), highest(dtype));
    return quantized(dtype, scale, dtype == DType::int16 ? 0 : static_cast<int32_t>(zero));
  }
  Slide slide(int64_t extent, int64_t taps) {
    Slide result{pick({1, 1, 2, 3}), pick({1, 1, 2, 3}), pick({0, 0, 1, 3})};
    result.pad_after = std::max(pick({0, 0, 2}), result.span(taps) - extent - result.pad_before);
    return result;
  }
  ValueId activated(ValueId value) {
    const int64_t kind = between(0, 3);
    return kind == 0 ? value : add(kind == 1 ? Clamp{-2, 6} : Clamp{.low = 0}, {value});
  }
  ValueId combined(ValueId value) {
    const TensorType type = graph.type(value);
    std::vector inputs{value, port(type.dtype, between(0, 4) == 0 ? Shape{1, 1, 1, type.shape[3]} : type.shape)};
    if (between(0, 1) == 0) std::swap(inputs[0], inputs[1]);
    const auto kind = static_cast<Binary::Kind>(pick({0, 0, 1, 2}));
    return activated(graph.add("binary", Binary{kind}, inputs, element_of(type.dtype, type.scale() + 0.05F)));
  }
};

Compilation compiled_for(const Graph& graph, const std::string& target, Optimize optimize = Optimize::speed) {
  return compile(graph, {.target = target, .for_target = {.optimize = optimize}});
}

RC_GTEST_PROP(CortexM, AnyLayerKeepsItsMeaning, (unsigned seed)) {
  LayerMaker net{seed};
  if (seed % 4 == 1) net.least_nibble = net.pick({-8, -8, -15, -3, 0});
  if (seed % 4 == 0)
    net.add_other(net.any_type());
  else if (seed % 7 == 0)
    net.add_column_filter(net.any_type());
  else
    net.add_convolution(net.any_type());
  const std::string target = std::array{"cortex-m0", "cortex-m4", "cortex-m55"}.at(net.between(0, 2));
  const Compilation compilation =
      compiled_for(net.graph, target, net.between(0, 1) == 0 ? Optimize::speed : Optimize::flash);
  RC_PRE(compilation.program.steps.size() == 1);
  const Step& step = compilation.program.steps[0];
  // If every tap falls on padding, there is nothing for a micro-kernel to do.
  RC_ASSERT(step.fallback.value_or("") == "" || !ir::touches(step.kernel.body, "data"));
  const std::vector<Array> inputs = random_inputs(net.graph, seed);
  RC_ASSERT(difference(interpreted(step, inputs), evaluate(net.graph, inputs).at(0)).value_or("") == "");
}

/// Builds with every warning, runs on QEMU, and compares each layer with the reference. With the manifest's own flags,
/// it also holds the stack to the manifest's bound.
void expect_agreement_on_qemu(const Compilation& compilation, const std::vector<std::string>& more_flags = {}) {
  Program program = compilation.program;
  program.dialect.cflags.insert(program.dialect.cflags.end(), more_flags.begin(), more_flags.end());
  program.dialect.cflags.insert(program.dialect.cflags.end(), {"-Wall", "-Wextra", "-Werror"});
  Board board = Board::of(program.target);
  if (!more_flags.empty()) board.flags.clear();
  const QemuBuild build{program, board};
  const std::vector<Array> inputs = random_inputs(compilation.imported, 1);
  EXPECT_EQ(first_difference(compilation, inputs, build.trace(inputs)).value_or(""), "");
  if (!more_flags.empty()) return;
  EXPECT_LE(build.measure(inputs).stack_bytes, program.stack_bytes.value());
  EXPECT_LT(program.stack_bytes.value(), 4096);
}

Graph assorted_layers(unsigned seed, int count) {
  LayerMaker net{seed};
  for (int k = 0; k < count; ++k) {
    const DType dtype = k == 0 ? DType::float32 : net.any_type();
    net.least_nibble = k % 6 == 4 ? std::optional{-8} : std::nullopt;
    if (k % 3 == 2)
      net.add_other(dtype);
    else
      net.add_convolution(dtype);
  }
  return net.graph;
}

class OnQemu : public testing::TestWithParam<std::tuple<const char*, Optimize, int>> {};

TEST_P(OnQemu, AssortedLayersAgreeWithTheReference) {
  const auto [target, optimize, count] = GetParam();
  expect_agreement_on_qemu(compiled_for(assorted_layers(GTEST_FLAG_GET(random_seed) + count, count), target, optimize));
}

INSTANTIATE_TEST_SUITE_P(CortexM, OnQemu,
                         testing::Values(std::tuple{"cortex-m0", Optimize::speed, 20},
                                         std::tuple{"cortex-m4", Optimize::speed, 30},
                                         std::tuple{"cortex-m7", Optimize::flash, 12},
                                         std::tuple{"cortex-m33", Optimize::ram, 13},
                                         std::tuple{"cortex-m55", Optimize::speed, 31}));

TEST(CortexM, SumsOfInt16MayPass32Bits) {
  const Shape filter{2, 1, 1, 1200};
  Graph graph;
  const ValueId data = graph.add_input("x", {quantized(DType::int16, 1, 0), {1, 1, 3, filter[3]}});
  const ValueId weights = graph.add_constant("w", Array::of(DType::int8, filter, std::vector(2 * filter[3], 127.0)),
                                             Quantization{{1}, {0}});
  graph.add_output("y", graph.add("conv", Conv2d{}, {data, weights}, quantized(DType::int16, 1 << 18, 0)));
  for (const std::string target : {"cortex-m0", "cortex-m4", "cortex-m55"}) {
    const Compilation compilation = compiled_for(graph, target);
    EXPECT_EQ(compilation.program.steps[0].fallback, std::nullopt);
    const Array least = Array::of(DType::int16, graph.type(data).shape, std::vector(3 * filter[3], -32768.0));
    EXPECT_EQ(build(compilation)->run({least}).at(0).integer(5), -127 * 1200 / 8) << target;
  }
}

TEST(CortexM, ABatchOfPointwiseLayersIsOneLine) {
  LayerMaker net;
  net.output(net.convolution(net.port(DType::int8, {2, 5, 15, 8}), {}, {48, 1, 1, 8}));
  for (const std::string target : {"cortex-m0", "cortex-m4", "cortex-m55"}) {
    const Compilation compilation = compiled_for(net.graph, target);
    EXPECT_EQ(compilation.program.steps[0].fallback, std::nullopt) << target;
    expect_agreement_on_qemu(compilation);
  }
}

TEST(CortexM, TapsDownOneColumnGoInPairs) {
  LayerMaker net;
  net.output(net.convolution(net.port(DType::int8, {1, 14, 1, 8}), {.groups = 8}, {8, 11, 1, 1}));
  EXPECT_THAT(mnemonics(compiled_for(net.graph, "cortex-m4").program.steps[0].kernel), testing::Contains("smlad"));
  for (int k = 0; k < 5; ++k) net.add_column_filter(net.any_type());
  for (const std::string target : {"cortex-m0", "cortex-m4", "cortex-m55"})
    expect_agreement_on_qemu(compiled_for(net.graph, target));
}

TEST(CortexM, WeightsOfOver8BitsHaveMicroKernelsOrAReason) {
  LayerMaker net;
  const Quantization apart{{0.01F, 0.01F}, {0, 255}};
  const ValueId weights = net.graph.add_constant("w", net.noise(DType::uint8, {2, 3, 3, 5}), apart);
  net.output(net.graph.add("conv", Conv2d{}, {net.port(DType::uint8, {1, 4, 6, 5}), weights},
                           quantized(DType::uint8, 1, 128)));
  const Compilation compilation = compiled_for(net.graph, "cortex-m55");
  EXPECT_THAT(mnemonics(compilation.program.steps[0].kernel), testing::ElementsAre("smlad"));
  expect_agreement_on_qemu(compilation);
  EXPECT_THAT(compiled_for(net.graph, "cortex-m0").program.steps[0].fallback.value_or(""),
              testing::HasSubstr("8 bits"));
}

TEST(CortexM, WeightsOf4BitsTakeHalfAByteOfFlash) {
  LayerMaker net;
  net.least_nibble = -8;
  const std::array<Shape, 3> filters{{{13, 3, 3, 21}, {11, 1, 1, 1301}, {9, 7, 7, 1}}};
  net.output(net.convolution(net.port(DType::int8, {1, 5, 6, 21}), {}, filters[0]));
  net.output(net.convolution(net.port(DType::int8, {1, 1, 1, 1301}), {}, filters[1]));
  net.output(net.convolution(net.port(DType::int8, {1, 7, 9, 9}), {.groups = 9}, filters[2]));
  for (const auto& [target, optimize] :
       {std::pair{"cortex-m0", Optimize::speed}, {"cortex-m4", Optimize::ram}, {"cortex-m55", Optimize::speed}}) {
    const Compilation compilation = compiled_for(net.graph, target, optimize);
    for (size_t k = 0; k < filters.size(); ++k) {
      // The depthwise kernels' tables have some weights twice, or zeros between them.
      const int64_t room = element_count(filters.at(k)) * (k < 2 ? 52 : 100) / 100, scaling = 24 * filters.at(k)[0];
      EXPECT_LE(compilation.program.steps[k].weight_bytes(), room + scaling) << target << ", layer " << k;
      EXPECT_EQ(compilation.program.steps[k].fallback, std::nullopt);
    }
    expect_agreement_on_qemu(compilation);
  }
}

TEST(CortexM, BuildsAtAnyLevelWithAnyFloatAbiAndEitherCompiler) {
  const Graph graph = assorted_layers(3, 6);
  for (const auto& [target, level, abi] : {std::tuple{"cortex-m0", "-O0", "soft"},
                                           {"cortex-m4", "-O0", "softfp"},
                                           {"cortex-m4", "-Os", "soft"},
                                           {"cortex-m55", "-Os", "softfp"}}) {
    Compilation compilation = compiled_for(graph, target);
    std::erase(compilation.program.dialect.cflags, "-mfloat-abi=hard");
    const std::vector<std::string> flags{level, fmt::format("-mfloat-abi={}", abi)};
    expect_agreement_on_qemu(compilation, flags);
    const TemporaryFolder folder;
    Package package = make_package(compilation.program);
    write_files(folder.path(), package.files);
    package.cflags.insert(package.cflags.end(), {flags[0], flags[1], "-std=c99", "-Wall", "-Wextra", "-Werror"});
    build_with_clang({}, package.cflags, package.sources[0], folder.path());
  }
}

TEST(CortexM, HotLoopsFitACacheOf1KiB) {
  const std::string target = "cortex-m4";
  for (const DType dtype : {DType::int8, DType::uint8}) {
    LayerMaker net;
    const Slide same{.pad_before = 1, .pad_after = 1}, halving{.stride = 2, .pad_after = 1};
    net.output(net.convolution(net.port(dtype, {1, 8, 8, 32}), {same, same}, {32, 3, 3, 32}));
    net.output(net.convolution(net.port(dtype, {1, 8, 8, 64}), {}, {64, 1, 1, 64}));
    net.output(net.convolution(net.port(dtype, {1, 64, 64, 8}), {halving, halving, 8}, {8, 3, 3, 1}));
    const QemuBuild build{compiled_for(net.graph, target).program, Board::of(target)};
    // The weights alone add up to a fifth. A loop that missed the cache would double the cycles.
    for (const meter::Cost& layer : build.measure(random_inputs(net.graph, 0)).layers)
      EXPECT_LT(layer.cycles_from_flash, layer.cycles * 13 / 10) << name_of(dtype);
  }
}

TEST(CortexM, AMacroPlacesTheWeights) {
  const Program program = compiled_for(assorted_layers(4, 2), "cortex-m4").program;
  const TemporaryFolder folder;
  write_files(folder.path(), make_package(program).files);
  build_with_clang({}, {"-mcpu=cortex-m4", "-DMODEL_WEIGHTS_SECTION=\".qspi\""}, "model_weights.c", folder.path());
  const std::string sections =
      run_process({"arm-none-eabi-size", "-A", "model_weights.o"}, folder.path()).value().output;
  EXPECT_THAT(sections, testing::AllOf(testing::HasSubstr(".qspi"), testing::Not(testing::HasSubstr(".rodata"))));
}

TEST(CortexM, AModelTooLargeForTheBoardIsRefused) {
  LayerMaker net;
  net.output(net.add(Clamp{0, 1}, {net.port(DType::int8, {1, 2048, 1024, 1})}));
  EXPECT_THAT([&] { build(compiled_for(net.graph, "cortex-m4")); },
              testing::ThrowsMessage<ModelError>(testing::HasSubstr("4194304 bytes of RAM")));
}

TEST(CortexM, PublishedModelsAgreeWithTheReference) {
  const std::filesystem::path corpus = CONVMILL_ROOT "/../shared/corpus";
  if (!exists(corpus)) GTEST_SKIP() << corpus << " is absent";
  for (const auto& [model, target] : {std::pair{"mlperf-kws-int8", "cortex-m4"}, {"arm-dscnn-int16", "cortex-m55"}})
    expect_agreement_on_qemu(compiled_for(import_model(corpus / model / "model.tflite", {}), target));
}

}  // namespace
}  // namespace convmill
