#include "graph/passes/passes.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "graph/arena.h"
#include "graph/networks.h"
#include "graph/optimize.h"
#include "graph/print.h"
#include "graph/reference.h"

namespace convmill::graph {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr Clamp relu{.low = 0};
constexpr Binary multiply{Binary::Kind::multiply};

/// Whether the optimised graph has the same ports and results: exactly for integers, and closely for floats.
bool survives_optimization(Network& net) {
  const Graph optimized = optimize(net.graph);
  const std::vector<Array> inputs = net.random_inputs();
  const std::vector<Array> before = evaluate(net.graph, inputs), after = evaluate(optimized, inputs);
  for (size_t k = 0; k < before.size(); ++k) {
    const Port &old = net.graph.outputs()[k], &port = optimized.outputs().at(k);
    const auto close = [](double a, double b) { return std::abs(a - b) <= 1e-3 * std::max(1.0, std::abs(a)); };
    if (port.name != old.name || optimized.type(port.value) != net.graph.type(old.value) ||
        !std::ranges::equal(values_of(before[k]), values_of(after[k]), close))
      return false;
  }
  return true;
}

/// Each layer of the optimised network, such as "conv2d+clamp".
std::vector<std::string> layers_of(Network& net, const std::vector<ValueId>& outputs) {
  const Layering layering = group_layers(optimize(net.finish(outputs)));
  EXPECT_TRUE(survives_optimization(net));
  std::vector<std::string> names;
  for (const Layer& layer : layering.layers) {
    std::string name;
    for (const Node& node : layer.nodes) name.append(name.empty() ? "" : "+").append(name_of(node.op));
    names.push_back(name);
  }
  return names;
}

TEST(Layers, JoinTwoBranchesOfOneTensor) {
  const auto layers = [](bool is_same_tensor) {
    Network net;
    const ValueId x = net.input({1, 2, 2, 3}),
                  scaled = net.add(Binary{Binary::Kind::multiply}, {x, net.constant({1, 1, 1, 3})});
    const ValueId limited = net.add(Clamp{-1, 1}, {is_same_tensor ? x : net.input({1, 2, 2, 3})});
    return layers_of(net, {net.add(Binary{Binary::Kind::maximum}, {scaled, limited})});
  };
  EXPECT_THAT(layers(true), ElementsAre("clamp+multiply+maximum"));
  EXPECT_THAT(layers(false), ElementsAre("multiply", "clamp+maximum"));
}

TEST(Layers, MakeOnePassOfAGelu) {
  Network net;
  const ValueId x = net.conv(net.input({1, 2, 2, 3}), 4);
  const ValueId scaled = net.add(Binary{Binary::Kind::divide}, {x, net.constant({1, 1, 1, 1})});
  const ValueId curve = net.add(Binary{}, {net.add(Unary{Unary::Kind::erf}, {scaled}), net.constant({1, 1, 1, 1})});
  EXPECT_THAT(layers_of(net, {net.add(multiply, {x, curve})}), ElementsAre("conv2d", "divide+erf+add+multiply"));
}

TEST(Optimize, CancelsTheTransposesAroundASoftmax) {
  Network net;
  const ValueId heads = net.add(Reshape{{2, 2, 3, 5}}, {net.add(Transpose{{1, 0, 2}}, {net.input({3, 4, 5})})});
  const ValueId shares = net.add(Reshape{{4, 3, 5}}, {net.add(Softmax{3}, {heads})});
  EXPECT_THAT(layers_of(net, {net.add(Transpose{{1, 0, 2}}, {shares})}), ElementsAre("softmax"));
}

TEST(Optimize, DoesNotMultiplyATransposeThatCannotCancel) {
  Network net;
  const ValueId tokens = net.add(Reshape{{6, 4}}, {net.add(Transpose{{1, 2, 0}}, {net.input({4, 2, 3})})});
  const ValueId centred = net.add(Binary{Binary::Kind::subtract}, {tokens, net.add(Mean{{1}}, {tokens})});
  const ValueId variance = net.add(Mean{{1}}, {net.add(multiply, {centred, centred})});
  EXPECT_THAT(layers_of(net, {net.add(Binary{Binary::Kind::divide}, {centred, variance})}),
              ElementsAre("transpose", "mean", "subtract", "multiply", "mean", "divide"));
}

TEST(Optimize, LeavesRepeatingToTheProduct) {
  Network net;
  const ValueId x = net.input({2, 3}), gate = net.add(Gather{{{0, 1}, {0, 0, 0}}}, {net.input({2, 1})});
  EXPECT_THAT(layers_of(net, {net.add(multiply, {gate, x})}), ElementsAre("multiply"));
  Network flipped;
  const ValueId y = flipped.add(Gather{{{1, 0}, {0, 0, 0}}}, {flipped.input({2, 1})});
  EXPECT_THAT(layers_of(flipped, {flipped.add(multiply, {y, flipped.input({2, 3})})}),
              ElementsAre("gather", "multiply"));
}

TEST(Optimize, MakesOneTableOfWhatDependsOnOneByte) {
  Lookup gate;
  for (int64_t k = 0; k < 256; ++k) gate.table.push_back(k * 37 % 256 - 128);
  const Element bytes = quantized(DType::int8, 0.05F, -7);
  Network net{0, bytes};
  const ValueId x = net.input({40, 50}), gated = net.add(multiply, {x, net.add(gate, {x})});
  const ValueId shifted = net.add(Binary{Binary::Kind::subtract}, {net.constant({1, 1}), net.add(gate, {gated})});
  EXPECT_THAT(layers_of(net, {net.add(relu, {shifted})}), ElementsAre("lookup"));

  Network two{0, bytes};
  const ValueId looked_up = two.add(gate, {two.input({4, 5})});
  const ValueId sum = two.add(Binary{}, {looked_up, two.input({4, 5})});
  EXPECT_THAT(layers_of(two, {two.add(multiply, {sum, two.constant({1, 5})})}), ElementsAre("lookup+add+multiply"));
}

TEST(Optimize, DropsTheTapsThatOnlyMeetPadding) {
  const auto filter_for = [](const Slide& slide, int64_t taps, int64_t extent) {
    Network net;
    const ValueId filter = net.graph.add_constant("w", Array::of(DType::float32, {1, 1, 5, 1}, {1, 2, 3, 4, 5}));
    const ValueId weights =
        net.add(Gather{{{0}, {0}, taps == 3 ? Shape{0, 1, 2} : Shape{0, 1, 2, 3, 4}, {0}}}, {filter});
    const Graph graph =
        optimize(net.finish({net.add(Conv2d{.columns = slide}, {net.input({1, 1, extent, 1}), weights})}));
    EXPECT_TRUE(survives_optimization(net));
    return values_of(graph.value(graph.nodes().at(0).inputs[1]).constant.value());
  };
  EXPECT_THAT(filter_for({1, 6, 6, 6}, 3, 6), ElementsAre(2));
  EXPECT_THAT(filter_for({1, 6, 6, 6}, 3, 7), ElementsAre(1, 2, 3));
  EXPECT_THAT(filter_for({1, 1, 2, 2}, 5, 2), ElementsAre(2, 3, 4));
  EXPECT_THAT(filter_for({2, 1, 1, 1}, 3, 2), ElementsAre(2, 3));
  for (int k = 0; k < 2 * 3 * 7 * 7; ++k)
    if (const Slide slide{1 + k % 2 * 2, 1 + k / 2 % 3, k / 6 % 7, k / 42};
        slide.span(3) <= slide.pad_before + 2 + slide.pad_after)
      filter_for(slide, 3, 2);
}

TEST(Optimize, LeavesTransposesOnlyAtTheEnds) {
  Network net;
  const ValueId skip = net.add(relu, {net.conv_nchw(net.input({1, 3, 5, 6}), 4)});
  const ValueId padded = net.add(Pad{{0, 0, 1, 1}, {0, 0, 0, 0}}, {net.conv_nchw(skip, 4, 3)});
  const ValueId gate = net.conv_nchw(net.add(Mean{{2, 3}}, {padded}), 4);
  EXPECT_THAT(layers_of(net, {net.add(multiply, {gate, skip})}),
              ElementsAre("transpose", "conv2d+clamp", "conv2d", "pad", "mean", "conv2d", "multiply", "transpose"));
}

TEST(Optimize, JoinsAndPicksInTheLayoutOfTheConvolutions) {
  Network net;
  const ValueId first = net.conv_nchw(net.input({1, 3, 2, 2}), 2);
  const ValueId joined = net.add(Concat{1}, {first, net.add(Unary{Unary::Kind::tanh}, {net.conv_nchw(first, 1)})});
  const ValueId doubled = net.add(Gather{{{0}, {0, 1, 2}, {0, 0, 1, 1}, {0, 1}}}, {joined});
  EXPECT_THAT(layers_of(net, {net.conv_nchw(doubled, 2)}),
              ElementsAre("transpose", "conv2d", "conv2d", "tanh", "concat", "gather", "conv2d", "transpose"));
}

TEST(FuseQuantized, LeavesNoFloatBetweenIntegers) {
  const Element fine = quantized(DType::int8, 1.0F / 16, 3), coarse = quantized(DType::int8, 0.1F, -9);
  Network net{0, fine};
  const auto real = [&](ValueId id) { return net.graph.add("real", Convert{}, {id}, Element{}); };
  const auto stored = [&](ValueId id, const Element& element) {
    return net.graph.add("stored", Convert{}, {id}, element);
  };
  const ValueId filter = net.add(Reshape{{2, 1, 1, 3}}, {real(net.constant({2, 3}))});
  const ValueId conv = net.add(Conv2d{}, {real(net.input({1, 4, 4, 3})), filter, real(net.constant({2}))});
  const ValueId x = real(stored(net.add(relu, {conv}), coarse));
  const ValueId gated = stored(net.add(multiply, {x, net.add(Unary{Unary::Kind::logistic}, {x})}), coarse);
  const ValueId pooled = stored(net.add(Pool2d{Pool2d::Kind::average, 2, 2}, {real(gated)}), fine);

  const Graph fused = prune(fuse_quantized(net.finish({pooled})));
  std::vector<std::string_view> names;
  for (const Node& node : fused.nodes()) names.push_back(name_of(node.op));
  EXPECT_THAT(names, ElementsAre("reshape", "conv2d", "clamp", "lookup", "conv2d"));
  const std::vector<Array> inputs = net.random_inputs();
  EXPECT_THAT(values_of(evaluate(fused, inputs)[0]),
              testing::Pointwise(testing::DoubleNear(1), values_of(evaluate(net.graph, inputs)[0])));
}

/// Between a dequantisation and a quantisation of floats, the fused operator may differ by one of the result's steps.
TEST(FuseQuantized, FollowsAResultWithFinerSteps) {
  constexpr Slide padded{.pad_before = 1, .pad_after = 1};
  const Pool2d average{Pool2d::Kind::average, 3, 3, padded, padded};
  const std::vector<std::pair<Op, float>> cases{{Softmax{3}, 6e-5F},
                                                {Softmax{3}, 1e-6F},
                                                {average, 2e-3F},
                                                {Bilinear{{0.25F, 0.5F}, {0.75F}}, 2e-3F},
                                                {Bilinear{{0.3F}, {0.7F}}, 1e-3F}};
  for (const DType dtype : {DType::int8, DType::int16}) {
    for (const auto& [op, scale] : cases) {
      Network net{1, quantized(DType::int8, 0.02F, 5)};
      const ValueId reals = net.graph.add("reals", Convert{}, {net.input({1, 2, 2, 1024})}, Element{});
      const Graph& graph =
          net.finish({net.graph.add("steps", Convert{}, {net.add(op, {reals})}, quantized(dtype, scale, 0))});
      const std::vector<Array> inputs = net.random_inputs();
      EXPECT_THAT(values_of(evaluate(prune(fuse_quantized(graph)), inputs)[0]),
                  testing::Pointwise(testing::DoubleNear(1), values_of(evaluate(graph, inputs)[0])))
          << to_string(graph);
    }
  }
}

TEST(Optimize, TransposesAResidualInputToFitTheConvolution) {
  Network net;
  const ValueId conv = net.conv_nchw(net.input({1, 3, 5, 6}), 4);
  const ValueId sum = net.add(Binary{}, {net.input({1, 4, 5, 6}), conv});
  EXPECT_THAT(layers_of(net, {net.add(relu, {sum})}),
              ElementsAre("transpose", "transpose", "conv2d+add+clamp", "transpose"));
}

TEST(Optimize, MovesAxesOfExtentOneForFree) {
  Network net;
  EXPECT_THAT(layers_of(net, {net.conv_nchw(net.input({1, 1, 5, 6}), 1)}), ElementsAre("conv2d"));
}

TEST(Optimize, SeesThroughOneDimensionalConvolutions) {
  Network net;
  ValueId x = net.input({1, 3, 8});
  for (const int64_t length : {10, 12}) {
    const ValueId image = net.add(Reshape{{1, 3, 1, length}}, {net.add(Pad{{0, 0, 2}, {0, 0, 0}}, {x})});
    x = net.add(relu, {net.add(Reshape{{1, 3, length}}, {net.conv_nchw(image, 3)})});
  }
  EXPECT_THAT(layers_of(net, {x}), ElementsAre("transpose", "conv2d+clamp", "conv2d+clamp", "transpose"));
}

TEST(Optimize, FusesDenseLayersAndReordersTheirWeights) {
  for (const Element& element : {Element{}, quantized(DType::int8, 0.1, 5)}) {
    Network net{0, element};
    const ValueId dense = net.dense(net.conv_nchw(net.input({2, 1, 3, 4}), 5), 7);
    const ValueId biased = net.add(Binary{}, {dense, net.constant({1, 7})});
    EXPECT_THAT(layers_of(net, {net.add(relu, {biased})}),
                ElementsAre("conv2d", element.quantization ? "conv2d+add+clamp" : "conv2d+clamp"));
  }
}

TEST(Optimize, FoldsBatchNormAndClampsAndKeepsNames) {
  Network net;
  ValueId x = net.conv_nchw(net.input({1, 1, 4, 4}), 3, 3, "stem");
  x = net.add(Binary{Binary::Kind::subtract}, {x, net.constant({1, 3, 1, 1})});
  x = net.add(multiply, {x, net.add(multiply, {net.constant({1, 3, 1, 1}), net.constant({1, 1, 1, 1})})});
  x = net.add(Clamp{.high = 0.25}, {net.add(relu, {x}, "activation")});
  net.add(Softmax{}, {x});
  EXPECT_THAT(layers_of(net, {x}), ElementsAre("conv2d+clamp", "transpose"));
  const Layer layer = group_layers(optimize(net.graph)).layers[0];
  EXPECT_EQ(layer.head().name, "stem");
  EXPECT_EQ(layer.nodes[1].name, "activation");
}

TEST(Optimize, FoldsPaddingIntoPoolsAndOutOfAFiltersChannels) {
  const Pool2d largest{.height = 3, .width = 3, .rows = {.stride = 2}};
  const Pool2d average{.kind = Pool2d::Kind::average, .height = 3, .width = 2};
  for (const Element& element : {Element{}, quantized(DType::int8, 0.1F, -9)}) {
    Network net{0, element};
    const auto padded = [&](ValueId data, float value = 0) {
      return net.add(Pad{{0, 1, 1, 0}, {0, 2, 0, 0}, value}, {data});
    };
    const ValueId x = net.input({1, 4, 5, 3});
    EXPECT_THAT(layers_of(net, {net.add(average, {padded(x)}), net.add(largest, {padded(net.add(relu, {x}))}),
                                net.add(largest, {padded(x, -INFINITY)}),
                                net.conv(net.add(Pad{{0, 1, 0, 2}, {0, 0, 0, 1}}, {x}), 2, 3),
                                net.add(average, {padded(x, 1)})}),
                ElementsAre("average_pool", "clamp", "max_pool", "max_pool", "conv2d", "pad", "average_pool"));
  }
}

TEST(Optimize, FoldsZeroPaddingIntoConvolutionsButNotMaxPools) {
  const Pad pad{{0, 1, 1, 0}, {0, 1, 1, 0}};
  Network net;
  EXPECT_THAT(layers_of(net, {net.conv(net.add(pad, {net.input({1, 2, 2, 3})}), 2, 3)}), ElementsAre("conv2d"));

  Network pooled;
  pooled.finish({pooled.add(Pool2d{.height = 3, .width = 3}, {pooled.add(pad, {pooled.input({1, 2, 2, 1})})})});
  const Array negative = Array::of(DType::float32, {1, 2, 2, 1}, {-1, -1, -1, -1});
  EXPECT_THAT(values_of(evaluate(optimize(pooled.graph), {negative})[0]), Each(0));
}

TEST(Layers, CopyOutputsThatAreInputsConstantsOrRepeats) {
  Network net;
  const ValueId input = net.input({2, 3}), result = net.add(relu, {input});
  EXPECT_THAT(layers_of(net, {input, net.constant({4}), result, result}),
              ElementsAre("clamp", "reshape", "reshape", "reshape"));
}

TEST(Layers, JoinAResidualToTheLaterConvolution) {
  Network net;
  const ValueId input = net.input({1, 4, 4, 2});
  const ValueId early = net.conv(input, 3, 1, "early"), late = net.conv(input, 3, 1, "late");
  const Layering layering = group_layers(net.finish({net.add(Binary{}, {early, late})}));
  ASSERT_EQ(layering.layers.size(), 2);
  EXPECT_EQ(layering.layers[1].head().name, "late");
  EXPECT_THAT(layering.layers[1].inputs(), ElementsAre(input, testing::_, early));
}

int64_t arena_bytes(const Graph& graph, bool holds_ports) {
  const Layering layering = group_layers(graph);
  return plan_arena(graph, layering, {std::vector<int64_t>(layering.layers.size()), 4, holds_ports}).bytes;
}

TEST(Arena, ReachesThePeakOfAChain) {
  Network net;
  ValueId x = net.input({1, 1, 1, 9});
  for (const int64_t channels : {5, 4, 3, 5, 1}) x = net.conv(x, channels);
  EXPECT_EQ(arena_bytes(net.finish({x}), false), 4 * (5 + 4));
  EXPECT_EQ(arena_bytes(net.graph, true), 4 * (9 + 5));
}

TEST(Arena, ReachesThePeakOfThousandsOfResidualLayers) {
  Network net;
  ValueId x = net.input({1, 1, 1, 2});
  for (int block = 0; block < 1000; ++block) x = net.add(Binary{}, {x, net.conv(net.conv(net.conv(x, 12), 12), 2)});
  EXPECT_EQ(arena_bytes(optimize(net.finish({x})), false), 4 * (2 + 12 + 12));
}

/// Runs the layers on paper, noting whose data each byte holds, and says whether every read finds what it should.
bool plan_is_sound(const Graph& graph, const Layering& layering, const ArenaRequest& request) {
  constexpr ValueId scratch = -1;
  const ArenaPlan plan = plan_arena(graph, layering, request);
  std::vector<ValueId> holder(plan.bytes, scratch);
  std::set<ValueId> ports, written;
  bool sound = true;
  const auto bytes_at = [&](int64_t offset, int64_t count) {
    sound = sound && offset >= 0 && offset % request.alignment == 0 && offset + count <= plan.bytes;
    return sound ? std::span{holder}.subspan(offset, count) : std::span<ValueId>{};
  };
  const auto bytes_of = [&](ValueId home) {
    if (ports.contains(home) && !request.holds_ports) return std::span<ValueId>{};
    return bytes_at(plan.offsets.at(home), graph.type(home).bytes());
  };
  const auto write = [&](ValueId id) {
    written.insert(layering.homes[id]);
    std::ranges::fill(bytes_of(layering.homes[id]), layering.homes[id]);
  };
  const auto read = [&](ValueId id) {
    const ValueId home = layering.homes[id];
    if (graph.value(home).constant) return;
    const bool intact = std::ranges::all_of(bytes_of(home), [&](ValueId held) { return held == home; });
    sound = sound && written.contains(home) && intact;
  };

  for (const Port& port : graph.inputs()) ports.insert(layering.homes[port.value]);
  for (const Port& port : graph.outputs()) ports.insert(layering.homes[port.value]);
  for (const Port& port : graph.inputs()) write(port.value);
  for (size_t k = 0; k < layering.layers.size(); ++k) {
    write(layering.layers[k].output());
    std::ranges::fill(bytes_at(plan.scratch_offsets[k], request.scratch_bytes[k]), scratch);
    std::ranges::for_each(layering.layers[k].inputs(), read);
    read(layering.layers[k].output());
  }
  for (const Port& port : graph.outputs()) read(port.value);
  return sound && ports.size() == graph.inputs().size() + graph.outputs().size();
}

Network any_network() {
  const Element element = *rc::gen::arbitrary<bool>() ? Element{} : quantized(DType::int8, 0.1, -9);
  return random_network(*rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<unsigned>()), element);
}

RC_GTEST_PROP(Optimize, KeepsTheResultsOfRandomNetworks, ()) {
  for (int round = 0; round < 10; ++round) {
    Network net = any_network();
    RC_ASSERT(survives_optimization(net));
  }
}

RC_GTEST_PROP(Arena, NeverOverlapsLiveValues, (bool holds_ports)) {
  for (int round = 0; round < 5; ++round) {
    Network net = any_network();
    const Graph graph = optimize(net.graph);
    const Layering layering = group_layers(graph);
    ArenaRequest request{std::vector<int64_t>(layering.layers.size()), 1 << net.between(0, 6), holds_ports};
    for (int64_t& bytes : request.scratch_bytes) bytes = net.between(0, 1) * net.between(1, 200);
    RC_ASSERT(plan_is_sound(graph, layering, request));
  }
}

}  // namespace
}  // namespace convmill::graph
