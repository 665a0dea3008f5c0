#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

#include "driver/host.h"
#include "driver/verify.h"
#include "driver/verify_stages.h"
#include "graph/networks.h"
#include "graph/reference.h"
#include "targets/sanitized.h"

namespace convmill {
namespace {

using namespace graph;
using testing::ElementsAre;

ValueId slice(Network& net, ValueId data, int64_t first, int64_t count, int axis = 3) {
  Gather gather;
  for (const int64_t extent : net.shape(data)) {
    const bool is_cut = std::ssize(gather.positions) == axis;
    std::vector<int64_t>& positions = gather.positions.emplace_back(is_cut ? count : extent);
    std::iota(positions.begin(), positions.end(), is_cut ? first : 0);
  }
  return net.add(gather, {data});
}

/// Interleaves the two halves of an NCHW image's channels, as PyTorch does.
ValueId shuffle(Network& net, ValueId data) {
  const Shape shape = net.shape(data);
  const ValueId halves = net.add(Reshape{{shape[0], 2, shape[1] / 2, shape[2], shape[3]}}, {data});
  return net.add(Reshape{shape}, {net.add(Transpose{{0, 2, 1, 3, 4}}, {halves})});
}

/// Joins, slices and shuffles of channels, among layers of each kind that can read and write a view.
Network tangled_network(unsigned seed, const Element& element) {
  Network net{seed, element};
  const auto width = [&] { return net.pick({8, 9, 13, 16}) * (is_float(element.dtype) ? 1 : 4) + net.between(0, 1); };
  std::vector made{net.conv(net.input({net.pick({1, 1, 2}), net.pick({1, 4}), net.pick({3, 4}), 3}), width())};
  for (int64_t left = net.between(3, 8); left > 0; --left) {
    const ValueId last = made.back(), any = made[net.between(0, std::ssize(made) - 1)];
    const int64_t channels = net.shape(last)[3];
    const Slide same{.pad_before = 1, .pad_after = 1};
    switch (net.between(0, 9)) {
      case 0:
      case 1: made.push_back(net.add(Concat{3}, {any, net.conv(last, width())})); break;
      case 2: made.push_back(net.add(Concat{3}, {last, any})); break;
      case 3:
      case 4: made.push_back(slice(net, last, net.between(0, channels / 3), channels - channels / 3)); break;
      case 5: made.push_back(net.add(Pool2d{Pool2d::Kind::max, 3, 3, same, same}, {last})); break;
      case 6: made.push_back(net.add(Binary{}, {net.conv(any, channels), last})); break;
      case 7: made.push_back(net.add(Conv2d{same, same, channels}, {last, net.constant({channels, 3, 3, 1})})); break;
      case 8: {
        const ValueId planes = net.add(Transpose{{0, 3, 1, 2}}, {slice(net, last, 0, channels / 2 * 2)});
        made.push_back(net.add(Transpose{{0, 2, 3, 1}}, {shuffle(net, planes)}));
        break;
      }
      default: made.push_back(net.conv(last, width(), 3));
    }
  }
  const ValueId unpadded = net.add(Conv2d{}, {made.back(), net.constant({5, 1, 2, net.shape(made.back())[3]})});
  net.finish({unpadded, net.add(Clamp{.low = 0}, {made[made.size() / 2]})});
  return net;
}

std::vector<std::string> operators_of(const Compilation& compilation) {
  std::vector<std::string> names;
  names.reserve(compilation.program.steps.size());
  for (const Step& step : compilation.program.steps) names.push_back(step.operators);
  return names;
}

/// Builds the code with the sanitizers, and compares each layer and the outputs with the reference.
std::optional<std::string> difference_when_built(const Compilation& compilation) {
  const std::vector<Array> inputs = random_inputs(compilation.imported, 0);
  setenv("CC", sanitizing_compiler, 1);
  const HostBuild build{compilation};
  unsetenv("CC");
  return first_difference(compilation, inputs, build.trace(inputs));
}

TEST(Views, KeepTheResultsOfRandomTangles) {
  constexpr std::array targets{"x86-avx2", "x86-avx512", "arm64-dotprod", "x86-amx", "arm64-i8mm"};
  size_t views = 0;
  for (unsigned seed = 0; seed < 20; ++seed) {
    const Network net = tangled_network(seed, seed % 2 == 0 ? Element{} : quantized(DType::int8, 0.1F, -9));
    const Compilation compilation = compile(net.graph, {.target = targets.at(seed % targets.size())});
    views += compilation.layering.views.size();
    EXPECT_EQ(first_wrong_stage(compilation, random_inputs(net.graph, seed)), std::nullopt) << seed;
    for (const Step& step : compilation.program.steps) EXPECT_EQ(step.fallback, std::nullopt) << seed;
  }
  EXPECT_GT(views, 10);
}

TEST(Views, TakeThePlaceOfJoinsAndSlices) {
  Network net;
  const ValueId both = net.conv(net.input({1, 3, 4, 3}), 16), half = slice(net, both, 8, 8);
  std::vector parts{slice(net, both, 0, 8), half, net.add(Binary{}, {net.conv(half, 8), half})};
  parts.push_back(net.conv(net.add(Concat{3}, parts), 9));
  net.finish({net.conv(net.add(Concat{3}, parts), 4)});
  const Compilation compilation = compile(net.graph, {.target = "x86-avx2"});
  EXPECT_THAT(operators_of(compilation), ElementsAre("conv2d", "conv2d+add", "conv2d", "conv2d"));
  EXPECT_EQ(difference_when_built(compilation), std::nullopt);
  EXPECT_THAT(compile(net.graph, {.target = "x86-avx2", .for_target = {.optimize = Optimize::ram}}).layering.views,
              testing::IsEmpty());
}

TEST(Views, AreReadAndWrittenByChains) {
  Network net;
  const auto through_large_tensor = [&](ValueId data) { return net.conv(net.conv(data, 400), 8); };
  const ValueId first = net.conv(net.input({1, 48, 32, 3}), 8);
  net.finish({net.conv(net.add(Concat{3}, {first, through_large_tensor(first)}), 2)});
  const Compilation compilation = compile(net.graph, {.target = "x86-avx2"});
  ASSERT_THAT(operators_of(compilation), testing::Each("conv2d"));
  EXPECT_TRUE(compilation.program.steps.at(1).pace && compilation.program.steps.at(2).scattered);
  EXPECT_EQ(difference_when_built(compilation), std::nullopt);
}

TEST(Shuffles, GoIntoTheFiltersOnEveryTarget) {
  Network net{0, quantized(DType::int8, 0.1F, -9)};
  ValueId data = net.conv_nchw(net.input({1, 3, 2, 3}), 16);
  for (int block = 0; block < 2; ++block) {
    const ValueId branch = net.conv_nchw(slice(net, data, 8, 8, 1), 8);
    data = shuffle(net, net.add(Concat{1}, {slice(net, data, 0, 8, 1), branch}));
  }
  net.finish({net.conv_nchw(data, 1)});
  const Compilation compilation = compile(net.graph, {.target = "c"});
  EXPECT_EQ(std::ranges::count(operators_of(compilation), "transpose"), 1);
  for (const Step& step : compilation.program.steps)
    if (step.operators == "gather") {
      EXPECT_EQ(step.weight_bytes(), 0) << "only a shuffle needs a table";
    }
  const std::vector<Array> inputs = random_inputs(net.graph, 0);
  EXPECT_EQ(evaluate(compilation.optimized, inputs), evaluate(net.graph, inputs));
}

TEST(Batches, GoASampleAtATimeWhileTheirTensorsOutgrowTheCache) {
  Network net;
  const ValueId image = net.input({3, 40, 40, 2}), wide = net.conv(image, 104), narrow = net.conv(wide, 2);
  const ValueId gated = net.add(Binary{Binary::Kind::multiply}, {net.conv(narrow, 104), net.input({3, 1, 1, 104})});
  const ValueId means = net.add(Mean{{1, 2}}, {net.add(Binary{}, {gated, wide})});
  net.finish({net.add(Softmax{.axis = 0}, {net.conv(means, 4, 1, "small")}), narrow});
  const Compilation compilation = compile(net.graph, {.target = "x86-avx2"});
  for (const Step& step : compilation.program.steps)
    if (step.macs > 0) {
      EXPECT_EQ(step.runs, step.name == "small" ? 1 : 3) << step.name;
    }
  EXPECT_LT(compilation.program.arena_bytes, net.graph.type(wide).bytes() * 5 / 4);
  EXPECT_EQ(difference_when_built(compilation), std::nullopt);
}

}  // namespace
}  // namespace convmill
