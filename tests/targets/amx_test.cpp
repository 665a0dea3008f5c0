#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "driver/host.h"
#include "driver/verify.h"
#include "emit/c_kernel.h"
#include "emit/package.h"
#include "graph/networks.h"
#include "graph/reference.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "lower/implicit_gemm.h"
#include "support/lists.h"
#include "support/process.h"
#include "targets/interpreted.h"

namespace convmill {
namespace {

using namespace graph;

struct TiledLayer {
  Shape input;
  int64_t channels, taps_down = 1, taps_across = 1;
  Conv2d op;
};

constexpr Slide keeping{.pad_before = 1, .pad_after = 1};

/// Each way in which a layer's input becomes planes, with short last blocks, panels and tiles.
std::vector<TiledLayer> tiled_layers() {
  constexpr Slide halving{.stride = 2, .pad_before = 1}, stem{.stride = 2, .pad_before = 3, .pad_after = 2};
  return {
      {.input = {2, 5, 6, 125}, .channels = 72},
      {.input = {2, 10, 11, 60}, .channels = 41, .taps_down = 3, .taps_across = 3, .op = {halving, halving}},
      {.input = {1, 12, 20, 3}, .channels = 64, .taps_down = 7, .taps_across = 7, .op = {stem, stem}},
      {.input = {2, 1, 70, 64},
       .channels = 16,
       .taps_across = 3,
       .op = {.columns = {.dilation = 5, .pad_before = 5, .pad_after = 2}}},
      {.input = {1, 9, 30, 64},
       .channels = 32,
       .taps_down = 2,
       .taps_across = 2,
       .op = {.rows = {.stride = 3, .dilation = 2, .pad_after = 2}, .columns = {.dilation = 3}}},
  };
}

void add_tiled_layer(Network& net, const TiledLayer& layer, DType dtype) {
  const Element filter = is_float(dtype) ? Element{} : quantized(DType::int8, 0.002F, 0);
  const ValueId data = net.port({net.any_element(dtype, 0.05F), layer.input});
  const Array weights = net.noise(filter.dtype, {layer.channels, layer.taps_down, layer.taps_across, layer.input[3]});
  net.residual_layer(layer.op, data, net.graph.add_constant("w", weights, filter.quantization),
                     is_float(dtype) ? dtype : DType::int32);
}

Compilation on_tiles(const Graph& graph, const TargetOptions& options = {}) {
  Compilation compilation = compile(graph, {.target = "x86-amx", .for_target = options});
  for (const Step& step : compilation.program.steps)
    EXPECT_TRUE(step.macs == 0 || step.strategy == "amx") << step.kernel.name << testing::PrintToString(step.declined);
  return compilation;
}

/// The code as it is emitted, but for its intrinsics, which are portable C that checks the tile unit's rules.
HostBuild on_portable_tiles(Compilation compilation) {
  Target target = *compilation.target;
  target.runner = OnHost{.is_supported = true};
  compilation.target = std::make_shared<const Target>(std::move(target));
  compilation.program.dialect = {.prologue = "#include \"" CONVMILL_ROOT
                                             "/tests/targets/portable_intrinsics.inc\"\n"
                                             "#include \"" CONVMILL_ROOT
                                             "/tests/targets/portable_tiles.inc\"\n"
                                             "#define __clang__\n",
                                 .cflags = {"-w", "-Werror=implicit-function-declaration"},
                                 .ldflags = {"-lm"}};
  return HostBuild{compilation};
}

void expect_agreement(const Compilation& compilation, const HostBuild& build) {
  const std::vector<Array> inputs = random_inputs(compilation.imported, 1);
  EXPECT_EQ(first_difference(compilation, inputs, build.trace(inputs)).value_or(""), "");
}

/// The cost model keeps small layers off the tiles, so this goes round it.
RC_GTEST_PROP(ImplicitGemm, AnyShapeKeepsItsMeaning, (unsigned seed)) {
  Network net{seed};
  TiledLayer layer{
      .input = {net.pick({1, 1, 2}), net.pick({1, 1, 2, 5}), net.pick({1, 3, 9}), net.pick({1, 3, 20, 35})},
      .channels = net.pick({1, 5, 17}),
      .taps_down = net.pick({1, 1, 2}),
      .taps_across = net.pick({1, 1, 3})};
  const auto slide = [&](int64_t extent, int64_t taps) {
    Slide result{
        .stride = net.pick({1, 1, 2, 3}), .dilation = net.pick({1, 1, 2}), .pad_before = net.pick({0, 0, 0, 2})};
    result.pad_after = std::max(net.pick({0, 0, 0, 1}), result.span(taps) - extent - result.pad_before);
    return result;
  };
  layer.op = {.rows = slide(layer.input[1], layer.taps_down), .columns = slide(layer.input[2], layer.taps_across)};
  add_tiled_layer(net, layer, std::array{DType::int8, DType::uint8, DType::float32}.at(net.between(0, 2)));
  const Layer whole = group_layers(net.graph).layers.at(0);
  const Lowered lowered = lower_implicit_gemm(net.graph, whole, {.rows = net.pick({3, 32}), .slice = layer.channels});

  const std::vector<Array> inputs = random_inputs(net.graph, seed);
  const Array got{net.graph.type(whole.output()).dtype, net.shape(whole.output())};
  ir::interpret(lowered.kernel.body, {{"data", inputs.at(0)}, {"in0", inputs.at(1)}, {"out", got}});
  RC_ASSERT(difference(got, evaluate(net.graph, inputs).at(0)).value_or("") == "");
}

TEST(Amx, LoopsKeepTheirMeaningAndStayInTheirBuffers) {
  int choice = 0;
  for (const TiledLayer& layer : tiled_layers()) {
    for (const DType dtype : {DType::int8, DType::float32}) {
      Network net;
      add_tiled_layer(net, layer, dtype);
      const Compilation compilation = on_tiles(net.graph, {.tile = choice++ % 3});
      const Step& step = compilation.program.steps.at(0);
      const std::vector<Array> inputs = random_inputs(net.graph, 0);
      EXPECT_EQ(difference(interpreted(step, inputs), evaluate(net.graph, inputs).at(0)).value_or(""), "");
      const std::string text = to_string(step.kernel);
      EXPECT_EQ(to_string(ir::parse_kernel(text, compilation.target->instructions)), text);
    }
  }
}

TEST(Amx, TextKeepsTheRulesOfTheTilesOnEveryThread) {
  Network net;
  const std::vector<TiledLayer> layers = tiled_layers();
  for (const DType dtype : {DType::int8, DType::uint8, DType::float32}) add_tiled_layer(net, layers[1], dtype);
  add_tiled_layer(net, layers[2], DType::uint8);
  // Its weights outgrow L2, so the threads share its channels.
  add_tiled_layer(net, {.input = {1, 4, 4, 1312}, .channels = 128}, DType::float32);
  const Compilation compilation = on_tiles(net.graph, {.threads = 2});
  for (const Step& step : compilation.program.steps) EXPECT_TRUE(is_threaded(step.kernel));
  expect_agreement(compilation, on_portable_tiles(compilation));
  expect_agreement(compilation, HostBuild{compilation});
}

TEST(Amx, KeepsBfloat16BetweenLayersOnRequest) {
  Network net;
  net.finish({net.conv(net.conv(net.input({1, 6, 7, 24}), 48, 3), 40)});
  const Compilation compilation = on_tiles(net.graph, {.precision = Precision::bfloat16});
  const std::vector<Step>& steps = compilation.program.steps;
  EXPECT_EQ(std::ranges::find(steps, "amx", &Step::strategy)->result.dtype, DType::bfloat16);
  expect_agreement(compilation, on_portable_tiles(compilation));
}

TEST(Amx, GivesInfinitiesAndNanAsFloat32Does) {
  Network net;
  const Shape image{1, 8, 8, 32};
  // Some weights have no low part, and some are zero.
  Array weights = net.noise(DType::float32, {32, 3, 3, 32});
  for (int64_t at = 0; at < weights.size(); ++at)
    weights.set_real(at, at % 5 == 0 ? std::round(weights.real(at) * 4) / 8 : weights.real(at) / 2);
  net.finish({net.add(Conv2d{keeping, {.stride = 2, .pad_before = 1}},
                      {net.input(image), net.graph.add_constant("w", weights)})});
  const Compilation compilation = on_tiles(net.graph);
  const HostBuild text = on_portable_tiles(compilation), meaning{compilation};
  const double largest = std::numeric_limits<float>::max(), infinity = std::numeric_limits<double>::infinity();
  for (const double outlier : {infinity, -infinity, std::nan(""), -largest}) {
    Array input = net.noise(DType::float32, image);
    input.set_real((3 * 8 + 3) * 32 + 5, outlier);
    const Array expected = evaluate(net.graph, {input}).at(0);
    for (const Array& got : {text.run({input}).at(0), meaning.run({input}).at(0)}) {
      for (int64_t at = 0; at < got.size(); ++at) {
        const double meant = expected.real(at), bound = std::isfinite(meant) ? 1e-4 * (1 + std::abs(meant)) : 0;
        ASSERT_THAT(got.real(at), testing::NanSensitiveDoubleNear(meant, bound)) << outlier << " at " << at;
      }
    }
  }
}

TEST(Amx, LeavesToVectorsWhatTilesDoNotSuit) {
  const auto strategy = [](const TiledLayer& layer, const TargetOptions& options) {
    Network net;
    add_tiled_layer(net, layer, DType::float32);
    return compile(net.graph, {.target = "x86-amx", .for_target = options}).program.steps.at(0).strategy;
  };
  EXPECT_EQ(strategy({.input = {1, 1, 1, 64}, .channels = 64}, {}), "tiles");
  EXPECT_EQ(strategy({.input = {1, 8, 8, 4}, .channels = 64}, {}), "tiles");
  EXPECT_EQ(strategy(tiled_layers()[0], {.precision = Precision::float32}), "tiles");
}

TEST(Amx, CodeBuildsWithoutWarnings) {
  Network net;
  for (const DType dtype : {DType::int8, DType::float32}) add_tiled_layer(net, tiled_layers()[1], dtype);
  const Package package = make_package(on_tiles(net.graph, {.threads = 2}).program);
  const TemporaryFolder folder;
  write_files(folder.path(), package.files);
  for (const std::vector<std::string>& compiler : {std::vector<std::string>{"gcc", "-std=c99"}, {"clang", "-xc++"}}) {
    const auto words = concatenated({compiler, package.cflags, {"-Wall", "-Wextra", "-Werror", "-c", "model.c"}});
    const ProcessResult result = run_process(words, folder.path()).value();
    EXPECT_EQ(result.status, 0) << result.output;
  }
}

}  // namespace
}  // namespace convmill
