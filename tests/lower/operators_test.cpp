#include <gmock/gmock.h>

#include "graph/networks.h"
#include "graph/print.h"
#include "graph/reference.h"
#include "ir/interpret.h"
#include "ir/print.h"
#include "lower/lower.h"

namespace convmill::graph {
namespace {

using enum DType;

const Shape image{2, 3, 4, 5};
const Element reals{}, bytes = quantized(int8, 0.05F, -7), unsigned_bytes = quantized(uint8, 0.03F, 140),
                       shorts = quantized(int16, 0.0002F, 0);

/// Integers over their whole range, or floats from -4 to 4.
Array noise(const TensorType& type, std::mt19937& random) {
  Array array{type.dtype, type.shape};
  for (int64_t at = 0; at < array.size(); ++at) {
    const auto bits = static_cast<int64_t>(random());
    if (is_float(type.dtype))
      array.set_real(at, static_cast<double>(bits % 8001 - 4000) / 1000);
    else
      array.set_integer(at, bits);
  }
  return array;
}

/// Expects that the operator's loops give what the reference gives: exactly for integers, and closely for floats.
void expect_like_reference(const Op& op, const Element& element, const std::optional<Element>& result = {},
                           const std::vector<Shape>& shapes = {image}) {
  Network net{1, element};
  std::vector<ValueId> inputs;
  std::vector<Array> arrays;
  for (const Shape& shape : shapes) {
    inputs.push_back(net.input(shape));
    arrays.push_back(noise({element, shape}, net.random));
  }
  const Graph& graph = net.finish({net.graph.add("node", op, inputs, result)});
  SCOPED_TRACE(to_string(graph));
  const Array expected = evaluate(graph, arrays)[0];
  arrays.emplace_back(expected.dtype(), expected.shape());

  const Lowered lowered = lower(graph, {graph.nodes()});
  std::map<std::string, Array> memory;
  for (const ir::Buffer& buffer : lowered.kernel.parameters)
    if (!buffer->data) memory.emplace(buffer->name, arrays[lowered.values.at(buffer->name)].reshaped(buffer->shape));
  ir::interpret(lowered.kernel.body, memory);
  EXPECT_THAT(values_of(arrays.back()), testing::Pointwise(testing::NanSensitiveDoubleNear(1e-4), values_of(expected)));
}

TEST(Lower, SumsOfEveryPairOfBytes) {
  constexpr int cases = 24;
  int planes = 0;
  for (int seed = 0; seed < cases; ++seed) {
    Network net(seed);
    const DType dtype = seed % 3 == 0 ? uint8 : int8;
    // The first scales make exact ties, which go away from zero and so lie on no plane nearby.
    const auto element = [&](float round) {
      return net.any_element(dtype, seed < 4 ? round : 1e-6F * net.between(3000, 90000));
    };
    const ValueId a = net.port({element(0.25F), {256, 1}}), b = net.port({element(0.03125F), {1, 256}});
    const Binary op{seed % 2 == 0 ? Binary::Kind::add : Binary::Kind::subtract};
    const Graph& graph = net.finish({net.graph.add("sum", op, {a, b}, element(0.5F))});
    Array all{dtype, {256, 1}};
    for (int byte = 0; byte < 256; ++byte) all.set_integer(byte, byte);
    const Array across = all.reshaped({1, 256}), got{dtype, {256, 256}};
    const ir::Kernel kernel = lower(graph, {graph.nodes()}).kernel;
    ir::interpret(kernel.body, {{"in0", all}, {"in1", across}, {"out", got}});
    EXPECT_TRUE(got == evaluate(graph, {all, across})[0]) << to_string(kernel);
    planes += to_string(kernel).find("multiply_high") == std::string::npos ? 1 : 0;
  }
  EXPECT_GT(planes, cases / 2);
  EXPECT_LT(planes, cases);
}

/// The kernel for these scales must hold `step`, and give the reference's results. The two channels of the pixels make
/// every sum from -8256 to 8192.
void expect_short_scaling(ShortScaling form, const std::vector<float>& scales, const std::string& step) {
  const auto channels = std::ssize(scales);
  std::vector<double> pixels, weights, biases;
  for (int coarse = -128; coarse < 128; ++coarse)
    for (int fine = 0; fine < 64; ++fine) pixels.insert(pixels.end(), {coarse * 1.0, fine * 1.0});
  for (const float scale : scales) {
    weights.insert(weights.end(), {64, 1});
    biases.push_back(scale < 1e-6 ? 2e9 : -3);
  }
  const Array input = Array::of(int8, {1, 256, 64, 2}, pixels);
  for (const Element& result :
       {quantized(int8, 1, -128), quantized(int8, 1, 9), quantized(uint8, 1, 200), quantized(int16, 1, 0)}) {
    Graph graph;
    const ValueId x = graph.add_input("x", {quantized(int8, 1, 0), input.shape()});
    const ValueId filter =
        graph.add_constant("w", Array::of(int8, {channels, 1, 1, 2}, weights), Quantization{scales, {0}, 0});
    const ValueId bias = graph.add_constant("b", Array::of(int32, {channels}, biases));
    graph.add_output("y", graph.add("conv", Conv2d{}, {x, filter, bias}, result));
    const ir::Kernel kernel = lower(graph, {graph.nodes()}, {.short_scaling = form}).kernel;
    const Array got{result.dtype, {1, 256, 64, channels}};
    ir::interpret(kernel.body, {{"data", input}, {"out", got}});
    EXPECT_THAT(to_string(kernel), testing::ContainsRegex(step));
    EXPECT_TRUE(got == evaluate(graph, {input})[0]) << to_string(kernel);
  }
}

TEST(Lower, ScalesEverySumInFewerSteps) {
  // Powers of two make ties in both roundings.
  expect_short_scaling(ShortScaling::upper_half, {3.7F, 1, 0.75F, 0.5F, 0.25F, 0.015625F, 0.0123F, 0.00071F, 1e-8F},
                       "multiply_upper");
  expect_short_scaling(ShortScaling::upper_half_one_shift, {0.75F, 0.25F, 0.015625F, 0.00071F},
                       "multiply_upper.*, 11.,");
  expect_short_scaling(ShortScaling::rounding_shift, {0.25F, 0.015625F, 0.0123F, 1e-8F}, "0 - shift");
  // A channel that does not shift at all must not lose 1 below zero.
  expect_short_scaling(ShortScaling::rounding_shift, {0.5F, 0.25F}, "multiply_high");
}

TEST(Lower, WhatAnyNumberAllows) {
  using Kind = Reduction::Kind;
  const std::vector<Op> ops{Transpose{{3, 0, 2, 1}},
                            Pad{{0, 1, 0, 2}, {0, 0, 3, 0}, 0.5},
                            Gather{{{1, 0}, {2, 2, 2}, {3, 0, 1, 1, 2}, {0, 2, 4}}},
                            Bilinear{{-1, -0.3F, 0.5F, 1.7F, 3}, {0, 0.1F, 1.5F, 2.9F, 3.4F}},
                            Pool2d{.kind = Pool2d::Kind::average, .height = 2, .rows = {.pad_after = 1}},
                            Clamp{-1, 2},
                            Mean{{1, 2}},
                            Reduction{Kind::sum, {0, 3}},
                            Reduction{Kind::max, {1, 3}}};
  for (const Element& element : {reals, bytes, unsigned_bytes, shorts}) {
    for (const Op& op : ops) expect_like_reference(op, element);
    expect_like_reference(Reduction{Kind::arg_max, {2}}, element, Element{int64});
    expect_like_reference(Concat{2}, element, {}, {image, {2, 3, 1, 5}, image});
    using enum Binary::Kind;
    for (const Binary::Kind kind : {add, subtract, multiply, minimum, maximum, prelu})
      expect_like_reference(Binary{kind}, element, {}, {image, {1, 3, 1, 5}});
  }
}

TEST(Lower, FunctionsOfFloats) {
  using enum Unary::Kind;
  for (const Unary::Kind kind : {exp, log, sqrt, tanh, erf, logistic, hard_swish, floor, round, sin, cos, atan})
    expect_like_reference(Unary{kind}, reals);
  expect_like_reference(Binary{Binary::Kind::power}, reals, {}, {{8}, {8}});
}

TEST(Lower, Softmax) {
  expect_like_reference(Softmax{2, 0.7F}, reals);
  expect_like_reference(Softmax{2, 0.7F}, bytes, quantized(int8, 1.0F / 256, -128));
  expect_like_reference(Softmax{2, 0.7F}, unsigned_bytes, quantized(int16, 1.0F / 65536, -32768));
  expect_like_reference(Softmax{1, 1.1F}, shorts, quantized(int16, 1.0F / 32768, 0), {{20, 30}});
}

TEST(Lower, QuantisedDivision) {
  for (const Element& element : {bytes, unsigned_bytes, shorts}) {
    for (const float scale : {0.004F, 0.1F, 30.0F})
      expect_like_reference(Binary{Binary::Kind::divide}, element,
                            quantized(element.dtype, scale, element.zero_point()), {{8, 1}, {1, 600}});
  }
  for (const Shape& shape : {Shape{600, 1}, image, Shape{2, 32000}}) {
    expect_like_reference(Normalize{}, quantized(int8, 1, -128), quantized(int8, 1.0F / 128, 0), {shape});
    expect_like_reference(Normalize{}, unsigned_bytes, quantized(uint8, 1.0F / 128, 128), {shape});
  }
}

TEST(Lower, Comparisons) {
  using enum Compare::Kind;
  for (const Element& element : {reals, bytes, unsigned_bytes, shorts, Element{int8}, Element{int64}, Element{float16}})
    for (const Compare::Kind kind : {less, less_equal, equal})
      expect_like_reference(Compare{kind}, element, {}, {{40, 1}, {1, 40}});
}

TEST(Lower, SquaredDifferences) {
  for (const Element& element : {bytes, unsigned_bytes, shorts})
    expect_like_reference(Binary{Binary::Kind::squared_difference}, element,
                          quantized(element.dtype, 10 * element.scale(), 0), {{40, 1}, {1, 40}});
}

TEST(Lower, TakesIndicesFromAnywhereInTheirRange) {
  for (const DType dtype : {int8, uint8, int32, int64})
    expect_like_reference(Take{}, {dtype}, {}, {{2, 3, 90, 2}, {2, 50}});
}

TEST(Lower, RescalesInFloats) {
  for (const DType arithmetic : {float32, float64}) {
    for (const Rescale::Ties ties : {Rescale::Ties::up, Rescale::Ties::away_from_zero}) {
      const FloatRescale op{arithmetic, ties, {3}, {0.5, 1.0 / 6, 2}, 1, -7};
      expect_like_reference(op, {int8}, Element{int8}, {{200, 3}});
      expect_like_reference(op, {int32}, Element{int32}, {{200, 3}});
    }
  }
}

TEST(Lower, Tables) {
  Lookup lookup;
  for (int64_t k = 0; k < 256; ++k) lookup.table.push_back(k * 37 % 256);
  for (const Element& element : {bytes, unsigned_bytes}) expect_like_reference(lookup, element, unsigned_bytes);
}

TEST(Lower, IntegersWithoutAScale) {
  for (const DType dtype : {int8, int64, float32}) expect_like_reference(Cast{}, {int16}, Element{dtype});
  for (const DType dtype : {uint8, int32, int64}) expect_like_reference(Cast{}, reals, Element{dtype});
  for (const Op& op : {Op{Pool2d{.height = 2}}, Op{Clamp{3, 200}}, Op{Pad{{0, 1, 0, 0}, {0, 0, 0, 0}, 9}}})
    expect_like_reference(op, {uint8});
}

TEST(Lower, ConvolutionsThatGiveTheirSums) {
  expect_like_reference(Conv2d{}, quantized(uint8, 1, 3), quantized(int32, 1, 0), {image, {2, 2, 2, 5}});
}

}  // namespace
}  // namespace convmill::graph
