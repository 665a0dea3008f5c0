#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "driver/precision.h"
#include "driver/stages.h"
#include "graph/reference.h"
#include "support/error.h"
#include "targets/cuda_layers.h"
#include "targets/interpreted.h"

namespace convmill::cuda_test {
namespace {

using testing::HasSubstr;

/// Until the late pass a kernel is sequential, so this needs no CUDA: each instruction stands for its meaning.
void expect_right_meaning(unsigned seed) {
  SCOPED_TRACE(seed);
  Network net{seed};
  const int64_t groups = net.pick({1, 1, 2, 5}), channels = groups == 5 ? 1 : net.pick({3, 32, 40});
  const Geometry geometry{
      {net.pick({1, 2}), 4, 5, groups * channels},
      {net.pick({1, 2}), net.pick({1, 2}), groups * net.pick({1, 8, 10})},
      {{net.pick({1, 2}), 1, net.pick({0, 1}), net.pick({0, 2})}, {1, net.pick({1, 2}), net.pick({0, 2}), 0}, groups}};
  add_layer(net, geometry, seed / 4 % 2 == 0 ? DType::int8 : DType::float16);
  const Compilation compilation =
      compile_for(net.graph, std::array{"cuda-sm75", "cuda-sm80", "cuda-sm90a", "cuda-sm100a"}.at(seed % 4));
  const std::vector<Array> inputs = random_inputs(net.graph, 2);
  const Step& step = compilation.program.steps.at(0);
  const Array expected = evaluate(net.graph, inputs)[0], got = interpreted(step, inputs);
  EXPECT_EQ(step.fallback, std::nullopt);
  EXPECT_EQ(difference(got, expected, 0, tolerance_of(Precision::float16).of_layer), std::nullopt);
}

TEST(CudaSchedules, MeanWhatTheReferenceComputes) {
  for (unsigned seed = 0; seed < 16; ++seed) expect_right_meaning(seed);
}

Graph canonical_convolution() {
  Graph graph;
  const ValueId data = graph.add_input("data", {{DType::float16}, {16, 9, 8, 64}}),
                kernel = graph.add_input("kernel", {{DType::float16}, {3, 3, 64, 64}});
  graph.add_output("Conv", graph.add("Conv", Conv2d{.filter_layout = hwio}, {data, kernel}));
  return graph;
}

TEST(CudaSchedules, ShowBlocksOfSixteenAsOneCall) {
  const std::string text = show(compile_for(canonical_convolution(), "cuda-sm75"), Stage::scheduled);
  EXPECT_THAT(text, testing::ContainsRegex(R"(alloc sum: float32\[[0-9, ]*16, 16\] in wmma.sum)"));
  EXPECT_THAT(text, testing::ContainsRegex(R"(wmma::mma_sync\(&sum\[[a-z0-9, ]*\]:\(16, 1\), &a_fragment)"));
  EXPECT_THAT(text, testing::Not(HasSubstr("* float32(")));
}

TEST(CudaSchedules, SayWhyTensorCoresDecline) {
  Network net;
  add_layer(net, {{1, 4, 4, 16}, {1, 1, 16}}, DType::int16);
  add_layer(net, {{1, 4, 4, 16}, {1, 1, 16}}, DType::float32);
  const std::vector<Step> steps =
      compile(net.graph, {.target = "cuda-sm80", .for_target = {.precision = Precision::float32}}).program.steps;
  EXPECT_THAT(steps.at(0).fallback.value_or(""), HasSubstr("no 16-bit integers"));
  EXPECT_THAT(steps.at(1).fallback.value_or(""), HasSubstr("no float32"));
  EXPECT_THROW(compile(net.graph, {.target = "cuda-sm75", .for_target = {.precision = Precision::bfloat16}}),
               UsageError);
}

struct Architecture {
  std::string target, instruction;
  int tiles;
  std::vector<DType> dtypes;
};

class CudaTiles : public testing::TestWithParam<Architecture> {};

/// Layer k takes the cost model's k-th choice. No image is square, no padding even, and most tiles overhang.
TEST_P(CudaTiles, AreExactAndAssembleCleanly) {
  if (!has_nvcc()) GTEST_SKIP() << "there is no nvcc";
  const auto& [target, instruction, tiles, dtypes] = GetParam();
  const std::vector<Geometry> geometries{{{3, 21, 19, 64}, {2, 3, 144}, {{1, 2, 1, 0}, {2, 1, 2, 1}}},
                                         {{2, 9, 31, 96}, {1, 2, 70}, {{1, 1, 0, 1}, {1, 3, 0, 2}}},
                                         {{1, 23, 13, 128}, {3, 1, 64}, {{1, 1, 2, 0}, {}, 2}},
                                         {{1, 14, 10, 768}, {3, 3, 32}, {{1, 1, 1, 0}, {1, 1, 0, 1}}},
                                         {{4, 30, 26, 32}, {1, 1, 64}}};
  Network net;
  for (int k = 0; k < tiles; ++k) add_layer(net, geometries[k % geometries.size()], dtypes[k % dtypes.size()]);
  Compilation compilation = compile_for(net.graph, target);
  for (int k = 0; k < tiles; ++k) {
    reschedule(compilation, k,
               schedule_layer(target_with(target, {.tile = k}), compilation.optimized, compilation.layering.layers[k]));
    EXPECT_THAT(mnemonics(compilation.program.steps[k].kernel), testing::ElementsAre(instruction)) << k;
  }
  const CudaBuild build{compilation, {.seed = 7}};
  expect_agreement(compilation, build);
  for (const cudasim::Counters& layer : build.counters()) {
    EXPECT_GT(layer.all.mmas, 0);
    EXPECT_EQ(layer.main_loops.bank_conflicts, 0) << &layer - build.counters().data();
  }
  EXPECT_THAT(assemble(make_package(compilation.program)).complaints, testing::IsEmpty());
}

const std::vector<DType> every_type{DType::float16, DType::int8,  DType::bfloat16,
                                    DType::float32, DType::uint8, DType::float16};
INSTANTIATE_TEST_SUITE_P(Cuda, CudaTiles,
                         testing::Values(Architecture{"cuda-sm75", "wmma::mma_sync", 6, {DType::float16, DType::int8}},
                                         Architecture{"cuda-sm80", "mma.sync", 13, every_type},
                                         Architecture{"cuda-sm90a", "wgmma.mma_async", 12, every_type},
                                         Architecture{"cuda-sm100a", "tcgen05.mma", 8, every_type}),
                         [](const auto& each) { return each.param.target.substr(5); });

TEST(Cuda, StemsDepthwiseAndPlainLayersAreExact) {
  if (!has_nvcc()) GTEST_SKIP() << "there is no nvcc";
  Network net;
  const Slide same{1, 1, 1, 1}, halving{2, 1, 3, 2};
  add_layer(net, {{1, 20, 17, 3}, {7, 7, 16}, {halving, halving}}, DType::float16);
  add_layer(net, {{1, 9, 6, 5}, {3, 3, 1}, {same, same}}, DType::int8);
  add_layer(net, {{1, 1, 1, 100}, {1, 1, 10}}, DType::float16);
  add_layer(net, {{2, 56, 62, 128}, {3, 3, 128}, {same, same, 128}}, DType::float16);
  add_layer(net, {{1, 9, 7, 6}, {5, 4, 18}, {halving, {1, 2, 3, 3}, 6}}, DType::int8);
  add_layer(net, {{1, 5, 6, 8}, {3, 3, 12}, {same, same}}, DType::int16);
  net.element = {DType::float16};
  const ValueId image = net.input({1, 6, 7, 16}),
                pooled = net.add(Pool2d{.height = 3, .width = 3, .rows = same, .columns = same}, {image});
  const ValueId joined = net.add(Concat{3}, {pooled, net.add(Unary{Unary::Kind::tanh}, {image})});
  net.graph.add_output("scores", net.add(Softmax{.axis = 3}, {net.add(Mean{{1, 2}}, {joined})}));
  const Compilation compilation = compile_for(net.graph, "cuda-sm90a");
  const CudaBuild build{compilation};
  expect_agreement(compilation, build);
  EXPECT_EQ(build.counters().at(0).main_loops.bank_conflicts, 0);
  EXPECT_THAT(assemble(make_package(compilation.program)).complaints, testing::IsEmpty());
}

TEST(Cuda, RowsAndTransposesAreExactAndReadWholeSectors) {
  if (!has_nvcc()) GTEST_SKIP() << "there is no nvcc";
  Network net;
  const auto add_output = [&](const Op& op, const Element& element, const Shape& shape) {
    net.output(net.graph.add("node", op, {net.port({element, shape})}));
  };
  add_output(Softmax{.axis = 1}, {DType::float32}, {6, 1000});
  add_output(Transpose{{0, 2, 1}}, {DType::float32}, {2, 64, 96});
  add_output(Softmax{.axis = 2, .beta = 3}, {DType::float16}, {3, 3, 17});
  add_output(Mean{{1}}, {DType::float32}, {5, 333});
  add_output(Transpose{{2, 0, 3, 1}}, {DType::float16}, {2, 37, 3, 5});
  add_output(Transpose{{1, 0}}, quantized(DType::int8, 1, 0), {70, 45});
  const Compilation compilation = compile(net.graph, {.target = "cuda-sm80", .ports_in_arena = true});
  const CudaBuild build{compilation};
  expect_agreement(compilation, build);
  const auto counts_of = [&, &steps = compilation.program.steps](const Shape& shape) {
    return build.counters()
        .at(std::ranges::find(steps, shape, [](const Step& step) { return step.result.shape; }) - steps.begin())
        .all;
  };
  // A softmax makes a few passes, in which a thread for each row would use an eighth of every sector.
  EXPECT_LE(counts_of({6, 1000}).global_transactions, 6 * 6 * 1000 * 4 / 32);
  EXPECT_EQ(counts_of({2, 96, 64}).global_transactions, 2 * 2 * 64 * 96 * 4 / 32);
  EXPECT_EQ(counts_of({2, 96, 64}).bank_conflicts, 0);
}

}  // namespace
}  // namespace convmill::cuda_test
