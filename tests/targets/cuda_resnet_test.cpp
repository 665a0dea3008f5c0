#include <fmt/core.h>

#include "emit/cuda_source.h"
#include "ir/walk.h"
#include "targets/cuda/schedules.h"
#include "targets/cuda_layers.h"

/// What can be counted of a network's speed without a GPU.
namespace convmill::cuda_test {
namespace {

/// A square convolution, and how often ResNet-50 has it.
struct Repeated {
  int64_t side, inputs, outputs, taps, stride, count;
  bool has_residual = false;
};

/// All those after the stem.
std::vector<Repeated> resnet50_layers() {
  std::vector<Repeated> layers;
  int64_t side = 56, inputs = 64, width = 64;
  for (const int64_t blocks : {3, 4, 6, 3}) {
    const int64_t stride = width == 64 ? 1 : 2, next = side / stride;
    layers.insert(layers.end(), {{side, inputs, width, 1, 1, 1},
                                 {side, width, width, 3, stride, 1},
                                 {next, width, 4 * width, 1, 1, 1},
                                 {side, inputs, 4 * width, 1, stride, 1, true},
                                 {next, 4 * width, width, 1, 1, blocks - 1},
                                 {next, width, width, 3, 1, blocks - 1},
                                 {next, width, 4 * width, 1, 1, blocks - 1, true}});
    side = next, inputs = 4 * width, width *= 2;
  }
  return layers;
}

/// The filter is an input, which spares packing it here. A first launch does that.
Scheduled scheduled_for(const std::string& target, const Repeated& conv, int64_t batch) {
  Network net{0, {DType::float16}};
  const Slide slide{conv.stride, 1, conv.taps / 2, conv.taps / 2};
  const ValueId data = net.input({batch, conv.side, conv.side, conv.inputs});
  const ValueId sums =
      net.add(Conv2d{slide, slide}, {data, net.input({conv.outputs, conv.taps, conv.taps, conv.inputs})});
  if (conv.has_residual) net.add(Binary{}, {sums, net.input(net.shape(sums))});
  return schedule_layer(target_named(target), net.graph, {.nodes = net.graph.nodes()});
}

/// What TMA reads, with padding and overhangs.
int64_t loaded_bytes(const ir::Block& block) {
  int64_t bytes = 0;
  for (const ir::Stmt& stmt : block) {
    const auto* loop = stmt.as<ir::For>();
    for (const ir::Block* inner : blocks_of(stmt))
      bytes += loaded_bytes(*inner) * (loop != nullptr ? as_integer(loop->extent).value() : 1);
    if (const auto* call = stmt.as<ir::Call>(); call != nullptr && call->instruction->name.starts_with("tma.load"))
      bytes += call->instruction->operands[0].buffer->bytes();
  }
  return bytes;
}

TEST(CudaResNet50, EveryLayerIsOneLaunchOfTheBestInstruction) {
  for (const auto& [target, instruction] :
       {std::pair{"cuda-sm90a", "wgmma.mma_async"}, {"cuda-sm100a", "tcgen05.mma"}}) {
    for (const int64_t batch : {1, 4, 32}) {
      for (const Repeated& conv : resnet50_layers()) {
        SCOPED_TRACE(testing::Message{} << target << ", batch " << batch << ", side " << conv.side << ", "
                                        << conv.inputs << " to " << conv.outputs);
        const Scheduled scheduled = scheduled_for(target, conv, batch);
        EXPECT_THAT(mnemonics(scheduled.kernel), testing::ElementsAre(instruction));
        EXPECT_EQ(scheduled.launches.size(), 2);
      }
    }
  }
}

/// Small extents let the simplifier drop tests and quotients, which the match with TMA's meaning must survive.
TEST(CudaSchedules, NoShapeThatTmaCanAddressDropsToAnotherInstruction) {
  for (unsigned seed = 0; seed < 70; ++seed) {
    Network net{seed, {DType::float16}};
    const int64_t groups = net.pick({1, 1, 2}), channels = net.pick({16, 32, 48, 512});
    const auto slide = [&] {
      return Slide{net.pick({1, 1, 2, 3}), net.pick({1, 1, 2}), net.pick({0, 0, 1, 2}), net.pick({0, 0, 1})};
    };
    const Conv2d op{slide(), slide(), groups};
    const Shape filter{groups * net.pick({2, 8, 100}), net.pick({1, 1, 2, 3}), net.pick({1, 1, 3}), channels};
    const auto extent = [&](const Slide& along, int64_t taps) {
      return std::max<int64_t>(1, along.span(taps) - along.pad_before - along.pad_after) + net.pick({0, 0, 1, 2, 20});
    };
    const Shape data{net.pick({1, 1, 2, 9}), extent(op.rows, filter[1]), extent(op.columns, filter[2]),
                     groups * channels};
    net.add(op, {net.input(data), net.input(filter)});
    const Scheduled scheduled = schedule_layer(target_named(seed % 2 == 0 ? "cuda-sm90a" : "cuda-sm100a"), net.graph,
                                               {.nodes = net.graph.nodes()});
    if (has_sum(scheduled.kernel)) {
      EXPECT_THAT(scheduled.declined, testing::IsEmpty())
          << "seed " << seed << ": " << to_string(data) << " by " << to_string(filter);
    }
  }
}

/// Without multicast it is 4.4 GB.
TEST(CudaResNet50, ABatchOf32ReadsLittleFromTheCache) {
  int64_t bytes = 0, layers = 0;
  for (const Repeated& conv : resnet50_layers()) {
    const Scheduled scheduled = scheduled_for("cuda-sm90a", conv, 32);
    const int64_t side = conv.side / conv.stride;
    const bool reads_plainly = conv.has_residual && !touches(scheduled.kernel.body, "residual");
    bytes +=
        conv.count * (loaded_bytes(scheduled.kernel.body) + (reads_plainly ? 32 * side * side * conv.outputs * 2 : 0));
    layers += conv.count;
  }
  fmt::print("{} layers read {:.2f} GB from L2\n", layers, static_cast<double>(bytes) / 1e9);
  EXPECT_EQ(layers, 52);
  EXPECT_LE(bytes, 2'550'000'000);
}

/// Each layer starts at the end of its input that the layer before wrote last. Small tensors stay in the cache whole.
TEST(CudaLaunches, GoThroughLargeTensorsByTurnsForwardsAndBackwards) {
  for (const int64_t batch : {1, 32}) {
    Network net{0, {DType::float16}};
    ValueId image = net.input({batch, 56, 56, 64});
    for (const int64_t taps : {1, 2, 3, 4})
      image = net.add(Conv2d{}, {image, net.graph.add_constant("w", net.noise(DType::float16, {64, taps, 1, 64}))});
    net.graph.add_output("result", image);
    const std::string source = cuda_source(compile_for(net.graph, "cuda-sm90a").program);
    std::vector<bool> backwards;
    for (size_t at = 0; (at = source.find("block_step = ", at)) != std::string::npos;)
      backwards.push_back(source[at += 13] == '-');
    EXPECT_THAT(backwards, testing::ElementsAre(false, batch > 1, false, batch > 1));
  }
}

TEST(CudaLaunches, AreExactBackwards) {
  if (!has_nvcc()) GTEST_SKIP() << "there is no nvcc";
  Network net;
  add_layer(net, {{3, 23, 21, 32}, {1, 1, 40}}, DType::float16);  // persistent
  add_layer(net, {{1, 9, 8, 512}, {2, 2, 32}}, DType::float16);   // split-K
  add_layer(net, {{1, 19, 17, 16}, {3, 3, 16}, {.groups = 16}}, DType::float16);
  Compilation compilation = compile_for(net.graph, "cuda-sm90a");
  for (Step& step : compilation.program.steps) step.launches.at(0).goes_backwards = true;
  EXPECT_GT(compilation.program.steps.at(1).launches[0].cluster, 1);
  expect_agreement(compilation, CudaBuild{compilation, {}});
}

/// On a GPU of few multiprocessors, small layers get the tiles and clusters that large ones get on a real one.
TEST(CudaClusters, AreExactAndReadWhatWasCounted) {
  if (!has_nvcc()) GTEST_SKIP() << "there is no nvcc";
  constexpr int layers = 6;
  Network net;
  for (int k = 0; k < layers; ++k)
    add_layer(
        net,
        k % 2 == 0 ? Geometry{{4, 16, 32, 128}, {1, 1, 256}} : Geometry{{3, 23, 21, 64}, {2, 1, 248}, {{1, 1, 1, 0}}},
        DType::float16);
  // In the arena, rows start on sectors.
  Compilation compilation = compile(net.graph, {.target = "cuda-sm90a", .ports_in_arena = true});
  std::set<int64_t> clusters;
  int residuals = 0;
  for (int k = 0; k < layers; ++k) {
    const cuda::Gpu gpu{90, k < 4 ? 18 : 9, 228 * 1024, 2048, {.tile = k}};
    const Scheduled scheduled = cuda::schedule_wgmma(gpu, compilation.optimized, compilation.layering.layers[k]);
    reschedule(compilation, k, scheduled);
    clusters.insert(scheduled.launches.at(0).cluster);
    residuals += touches(scheduled.kernel.body, "residual") ? 1 : 0;
  }
  EXPECT_THAT(clusters, testing::IsSupersetOf({4, 8}));
  EXPECT_GE(residuals, layers / 2);
  const CudaBuild build{compilation, {.seed = 3}};
  expect_agreement(compilation, build);
  // Nothing overhangs in the first layer, and only its bias is read without TMA.
  const auto counted = static_cast<double>(loaded_bytes(compilation.program.steps[0].kernel.body));
  EXPECT_NEAR(build.counters().at(0).all.l2_bytes, counted, 0.02 * counted);
}

}  // namespace
}  // namespace convmill::cuda_test
