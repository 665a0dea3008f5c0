#include <gtest/gtest.h>

#include <algorithm>
#include <variant>

#include "driver/build.h"
#include "driver/verify.h"
#include "graph/networks.h"
#include "graph/reference.h"
#include "ir/interpret.h"

namespace convmill {
namespace {

/// A 3-D convolution of a new input, with 2x2 taps in each slice.
void add_volume_conv(graph::Network& net, const Shape& shape, const graph::Unfold& unfold) {
  const graph::ValueId images = net.add(unfold, {net.input(shape)});
  const graph::ValueId filter = net.constant({4, 2, 2, net.shape(images)[3] / unfold.groups});
  net.output(net.add(graph::Conv2d{.groups = unfold.groups}, {images, filter}));
}

TEST(Volumes, WindowsThatSlideKeepTheResults) {
  graph::Network net{0, graph::quantized(DType::int8, 0.1F, -9)};
  add_volume_conv(net, {2, 5, 3, 4, 3}, {.taps = 3, .slide = {.pad_before = 1, .pad_after = 1}});
  add_volume_conv(net, {1, 9, 3, 2, 6}, {.taps = 5, .slide = {.stride = 2, .pad_after = 2}, .groups = 2});
  add_volume_conv(net, {2, 9, 2, 3, 1}, {.taps = 3, .slide = {.dilation = 2, .pad_before = 2, .pad_after = 2}});
  add_volume_conv(net, {1, 20, 2, 2, 2}, {.taps = 4, .slide = {.stride = 2, .dilation = 3, .pad_before = 3}});
  for (const char* target : {"c", "native"}) {
    const Compilation compilation = compile(net.graph, {.target = target});
    const auto slides = [](const Step& step) {
      return step.operators == "unfold" && std::get<InArena>(step.result_place()).sliding;
    };
    EXPECT_EQ(std::ranges::count_if(compilation.program.steps, slides), 4);
    const std::vector<Array> inputs = random_inputs(net.graph, 0);
    EXPECT_EQ(first_difference(compilation, inputs, build(compilation)->trace(inputs)).value_or(""), "") << target;
  }
}

TEST(Volumes, AWindowAfterTheFirstCopiesOnlyItsNewSlice) {
  graph::Network net;
  const Shape shape{1, 6, 3, 2, 5};
  add_volume_conv(net, shape, {.taps = 3});
  const Program program = compile(net.graph, {.target = "c"}).program;
  const Step& step = *std::ranges::find(program.steps, "unfold", &Step::operators);
  for (const auto& [window, slices] : {std::pair{0.0, 3}, {1, 1}, {3, 1}}) {
    Array volume = Array::of(DType::float32, shape, std::vector(element_count(shape), 1.0));
    Array which = Array::of(DType::int32, {1}, {window}), image{DType::float32, step.result.shape};
    ir::interpret(step.kernel.body, {{"data", volume}, {"which", which}, {"out", image}});
    EXPECT_EQ(std::ranges::count(graph::values_of(image), 1), slices * element_count(shape) / shape[1]);
  }
}

}  // namespace
}  // namespace convmill
