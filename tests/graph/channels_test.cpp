#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "graph/networks.h"
#include "graph/passes/passes.h"
#include "graph/ranges.h"
#include "graph/reference.h"

namespace convmill::graph {
namespace {

/// A convolution and ReLU in which each channel whose bit is set in `dead` is constant: it has no weights, or a bias
/// that no sum can lift above zero.
ValueId partly_dead(Network& net, ValueId data, int64_t channels, int64_t kernel, unsigned dead, int64_t groups = 1) {
  Array filter = net.noise(DType::int8, {channels, kernel, kernel, net.shape(data)[3] / groups});
  Array bias{net.element.dtype == DType::int16 ? DType::int64 : DType::int32, {channels}};
  const int64_t depth = filter.size() / channels;
  for (int64_t k = 0; k < channels; ++k) {
    bias.set_integer(k, net.between(-100, 900));
    if ((dead >> k & 1) == 0) continue;
    if (k % 2 == 0) bias.set_integer(k, -200'000'000);
    for (int64_t at = 0; at < depth && k % 2 == 1; ++at) filter.set_integer(k * depth + at, 0);
  }
  Quantization scales{std::vector<float>(channels), {0}, ohwi.o};
  for (float& scale : scales.scales) scale = static_cast<float>(net.between(1, 9)) / 200;
  const Slide same{.pad_before = kernel / 2, .pad_after = kernel / 2};
  const std::vector inputs{data, net.graph.add_constant("filter", filter, scales),
                           net.graph.add_constant("bias", bias)};
  return net.add(Clamp{.low = 0}, {net.add(Conv2d{same, same, groups}, inputs)});
}

std::vector<int64_t> conv_widths(const Graph& graph) {
  std::vector<int64_t> widths;
  for (const Node& node : graph.nodes())
    if (is_any<Conv2d>(node.op)) widths.push_back(graph.type(node.output).shape[3]);
  return widths;
}

TEST(ConstantChannels, GoFromEveryLayerThatPassesThemOn) {
  Network net{1, quantized(DType::int8, 0.1F, -9)};
  const ValueId wide = partly_dead(net, net.input({1, 5, 5, 3}), 16, 1, 0x5555);
  const ValueId pooled = net.add(Pool2d{Pool2d::Kind::average, 2, 2}, {partly_dead(net, wide, 16, 3, 0, 16)});
  const Graph& graph = net.finish({partly_dead(net, pooled, 8, 1, 0xff)});
  EXPECT_THAT(conv_widths(remove_constant_channels(graph)), testing::ElementsAre(8, 8, 8));
}

TEST(ConstantChannels, StayWherePaddingTellsThemFromZero) {
  Network net{1, quantized(DType::int8, 0.1F, -9)};
  const ValueId filter = net.graph.add_constant("filter", Array{DType::int8, {8, 1, 1, 3}}, Quantization{{0.1F}, {0}});
  const ValueId bias = net.graph.add_constant("bias", Array::of(DType::int32, {8}, std::vector<double>(8, 500)));
  const ValueId fifty = net.add(Conv2d{}, {net.input({1, 5, 5, 3}), filter, bias});
  EXPECT_THAT(conv_widths(remove_constant_channels(net.finish({net.conv(fifty, 2, 3)}))), testing::ElementsAre(8, 2));
}

RC_GTEST_PROP(ConstantChannels, GoWithoutChangingAnyResult, (bool is_16x8)) {
  Network net{*rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<unsigned>()),
              is_16x8 ? quantized(DType::int16, 0.1F, 0) : quantized(DType::int8, 0.1F, -9)};
  const auto dead = [&] {
    const auto some = net.random();
    return static_cast<unsigned>(some | net.random());
  };
  std::vector made{partly_dead(net, net.input({1, 4, 3, 2}), 12, 1, dead())};
  for (int left = 5; left > 0; --left) {
    const ValueId last = made.back(), any = made[net.between(0, std::ssize(made) - 1)];
    const int64_t kind = net.between(0, 5), kernel = 1 + 2 * net.between(0, 1);
    made.push_back(kind == 0   ? net.add(Binary{}, {last, any})
                   : kind == 1 ? net.add(Pool2d{.height = 2, .rows = {.pad_after = 1}}, {last})
                               : partly_dead(net, last, 12, kernel, dead(), kind == 2 ? 12 : 1));
  }
  const Graph& graph = net.finish({partly_dead(net, made.back(), 3, 1, 0)});
  const std::vector<Array> inputs = net.random_inputs();
  const std::vector<Ranges> ranges = channel_ranges(graph);
  const std::vector<Array> expected = evaluate(graph, inputs, [&](const Node& node, const Array& result) {
    for (int64_t at = 0; at < result.size(); ++at) {
      const Range range = ranges[node.output][at % result.shape()[3]];
      RC_ASSERT(range.low <= result.integer(at) && result.integer(at) <= range.high);
    }
  });
  RC_ASSERT(evaluate(remove_constant_channels(graph), inputs) == expected);
}

}  // namespace
}  // namespace convmill::graph
