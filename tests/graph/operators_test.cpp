#include <gmock/gmock.h>

#include <cmath>

#include "graph/networks.h"
#include "graph/print.h"
#include "graph/reference.h"
#include "support/error.h"

namespace convmill::graph {
namespace {

using enum DType;
using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;
using Values = std::vector<double>;

/// A constant operand, whose values repeat to fill its shape.
struct Given {
  Element element;
  Shape shape;
  Values values{0};
};

Values run(const Op& op, const std::vector<Given>& operands, const std::optional<Element>& result = {}) {
  Graph graph;
  std::vector<ValueId> inputs;
  for (const Given& given : operands) {
    Array array{given.element.dtype, given.shape};
    for (int64_t at = 0; at < array.size(); ++at) array.set_real(at, given.values[at % given.values.size()]);
    inputs.push_back(graph.add_constant("given", array, given.element.quantization));
  }
  graph.add_output("result", graph.add("node", op, inputs, result));
  return values_of(evaluate(graph, {})[0]);
}

std::string refusal(const Op& op, const std::vector<Given>& operands, const std::optional<Element>& result = {}) {
  try {
    run(op, operands, result);
  } catch (const ModelError& error) {
    return error.what();
  }
  return "accepted";
}

Element int8_of(float scale, int32_t zero_point = 0) { return quantized(int8, scale, zero_point); }
Element per_channel(std::vector<float> scales, int axis) { return {int8, Quantization{std::move(scales), {0}, axis}}; }
constexpr Slide same{.pad_before = 1, .pad_after = 1};

TEST(Conv2d, PadsWithTheZeroPoint) {
  EXPECT_EQ(
      run(Conv2d{same, same}, {{int8_of(1, 83), {1, 3, 3, 1}, {83}}, {int8_of(1), {1, 3, 3, 1}, {1}}}, int8_of(1, -5)),
      Values(9, -5));
}

TEST(Conv2d, Dilates) {
  EXPECT_THAT(run(Conv2d{.columns = {1, 2, 2, 2}}, {{{}, {1, 1, 8, 1}, {1}}, {{}, {1, 1, 3, 1}, {1, 10, 100}}}),
              ElementsAre(110, 110, 111, 111, 111, 111, 11, 11));
}

TEST(Conv2d, GivesEachGroupItsOwnChannels) {
  EXPECT_THAT(
      run(Conv2d{.groups = 2, .filter_layout = ihwo}, {{{}, {1, 3, 3, 2}, {1, 2}}, {{}, {1, 3, 3, 4}, {1, 10}}}),
      ElementsAre(9, 90, 18, 180));
}

TEST(Conv2d, GivesEachChannelItsOwnScale) {
  EXPECT_THAT(run(Conv2d{}, {{int8_of(1), {1, 1, 1, 4}, {50}}, {per_channel({0.01, 0.5}, 0), {2, 1, 1, 4}, {1}}}),
              ElementsAre(2, 100));
}

TEST(Conv2d, RoundsTwice) {
  EXPECT_THAT(
      run(Conv2d{}, {{int8_of(1), {1, 1, 7, 1}, {-6, -3, -2, -1, 1, 2, 5}}, {int8_of(0.25), {1, 1, 1, 1}, {1}}}),
      ElementsAre(-2, -1, -1, 0, 1, 1, 2));
}

TEST(Conv2d, SumsBeyondSixteenBits) {
  EXPECT_THAT(
      run(Conv2d{},
          {{quantized(uint8, 1, 0), {1, 1, 1, 4}, {255}}, {int8_of(1), {1, 1, 1, 4}, {127}}, {{int32}, {1}, {-129500}}},
          int8_of(1)),
      ElementsAre(40));
}

TEST(Conv2d, FlushesTinyMultipliersToZero) {
  EXPECT_THAT(
      run(Conv2d{}, {{int8_of(1, 3), {1, 1, 1, 1}}, {int8_of(2e-10), {1, 1, 1, 1}}, {{int32}, {1}, {INT32_MAX}}}),
      ElementsAre(3));
}

TEST(Pool2d, CountsPaddingButNotTheOverhang) {
  const Pool2d pool{Pool2d::Kind::average, 1, 7, {}, {3, 1, 3, 3}, true, {0, 1}};
  EXPECT_THAT(run(pool, {{{}, {1, 1, 9, 1}, {1}}}), Pointwise(DoubleNear(1e-7), Values{4. / 7, 1, 6. / 7, 3. / 6}));
}

TEST(Pool2d, NeverTakesPaddingAsTheMaximum) {
  EXPECT_THAT(run(Pool2d{Pool2d::Kind::max, 3, 3, same, same}, {{{}, {1, 2, 2, 1}, {-1}}}), Each(-1));
}

TEST(Floats, BroadcastAndRoundToTheirType) {
  EXPECT_THAT(run(Binary{Binary::Kind::divide}, {{{}, {2, 1}, {6, 12}}, {{}, {1, 2}, {2, 3}}}),
              ElementsAre(3, 2, 6, 4));
  EXPECT_THAT(run(Binary{}, {{{float16}, {2}, {2048}}, {{float16}, {2}, {1, 3}}}), ElementsAre(2048, 2052));
  EXPECT_THAT(run(Mean{{0}}, {{{bfloat16}, {1000}, {1}}}), ElementsAre(1));
  EXPECT_THAT(run(Softmax{0, 2}, {{{}, {2, 2}, {0, 900, std::log(3) / 2, 900}}}),
              Pointwise(DoubleNear(1e-6), Values{0.25, 0.5, 0.75, 0.5}));
}

TEST(Movement, KeepsValuesAndTheirScales) {
  EXPECT_THAT(run(Transpose{{2, 0, 1}}, {{{int64}, {1, 2, 3}, {1, 2, 3, 4, 5, 6}}}), ElementsAre(1, 4, 2, 5, 3, 6));
  EXPECT_THAT(run(Pad{{1, 0}, {0, 1}, 1}, {{int8_of(0.5, 7), {1, 2}, {1, 2}}}), ElementsAre(9, 9, 9, 1, 2, 9));
  EXPECT_THAT(run(Clamp{0, 6}, {{int8_of(0.7, -100), {3}, {-128, -95, 127}}}), ElementsAre(-100, -95, -91));
  EXPECT_THAT(run(Convert{}, {{per_channel({1, 0.5}, 1), {2, 2}, {4}}}, Element{}), ElementsAre(4, 2, 4, 2));
}

// The expected values of this suite were recorded from TFLite 2.19's reference kernels.
TEST(Reduction, FindsTheFirstOfEqualMaxima) {
  const Given data{{}, {2, 3}, {1, 5, 5, -2, -3, -2}};
  EXPECT_THAT(run(Reduction{Reduction::Kind::arg_max, {1}}, {data}, Element{int32}), ElementsAre(1, 0));
  EXPECT_THAT(run(Reduction{Reduction::Kind::max, {0}}, {data}), ElementsAre(1, 5, 5));
  EXPECT_THAT(run(Reduction{Reduction::Kind::sum, {1}}, {data}), ElementsAre(11, -7));
}

TEST(LikeTflite, Convolution) {
  Values ramp;
  for (int k = 0; k < 32; ++k) ramp.push_back(8 * k);
  EXPECT_THAT(run(Conv2d{.rows = {2}, .columns = {2}, .rounds_scale_product = true},
                  {{quantized(uint8, 0.1, 100), {1, 4, 4, 2}, ramp},
                   {quantized(uint8, 0.02, 130), {1, 1, 1, 2}, {255, 60}},
                   {{int32}, {1}, {500}}},
                  quantized(uint8, 0.15, 128)),
              ElementsAre(54, 77, 148, 171));
  for (const DType bias : {int32, int64}) {
    EXPECT_THAT(run(Conv2d{},
                    {{quantized(int16, 0.001, 0), {2, 1, 1, 2}, {32767, -20000, -1234, 999}},
                     {per_channel({0.011, 0.007}, 0), {2, 1, 1, 2}, {127, -90, 5, 101}},
                     {{bias}, {2}, {1000, -77777}}},
                    quantized(int16, 0.0023, 0)),
                ElementsAre(28516, -5886, -1175, 52));
  }
}

TEST(LikeTflite, DenseLayersRoundTheProductOfTheScales) {
  const std::vector<Given> inputs{
      {int8_of(0.03), {1, 1, 1, 1}}, {int8_of(0.07), {1, 1, 1, 1}}, {{int32}, {1}, {478571438}}};
  EXPECT_THAT(run(Conv2d{}, inputs, int8_of(1e4)), ElementsAre(101));
  EXPECT_THAT(run(Conv2d{.rounds_scale_product = true}, inputs, int8_of(1e4)), ElementsAre(100));
}

TEST(LikeTflite, Elementwise) {
  const Given a{int8_of(0.05, -7), {6}, {-128, -50, -7, 0, 33, 127}};
  const Given b{int8_of(0.031, 20), {6}, {127, -128, 21, 5, -90, 127}};
  EXPECT_THAT(run(Binary{}, {a, b}, int8_of(0.06, 3)), ElementsAre(-43, -109, 4, 1, -21, 127));
  EXPECT_THAT(run(Binary{Binary::Kind::subtract}, {a, b}, int8_of(0.06, 3)), ElementsAre(-128, 44, 2, 17, 93, 59));
  EXPECT_THAT(run(Binary{Binary::Kind::multiply}, {a, b}, int8_of(0.2, 3)), ElementsAre(-97, 52, 3, 2, -31, 114));
  EXPECT_THAT(run(Binary{},
                  {{quantized(int16, 0.001, 0), {4}, {-32768, -501, 1234, 32767}},
                   {quantized(int16, 0.0007, 0), {4}, {100, 77, -30000, 32767}}},
                  quantized(int16, 0.0013, 0)),
              ElementsAre(-25152, -344, -15205, 32767));
  EXPECT_THAT(run(Convert{}, {a}, quantized(uint8, 0.2, 100)), ElementsAre(70, 89, 100, 102, 110, 134));
  EXPECT_THAT(run(Convert{}, {{{}, {6}, {-100, -0.75, -0.25, 0.25, 1.3, 100}}}, int8_of(0.5, 1)),
              ElementsAre(-128, -1, 0, 2, 4, 127));
}

TEST(LikeTflite, Reductions) {
  EXPECT_EQ(
      run(Softmax{1}, {{int8_of(0.17, 9), {2, 5}, {10, 3, -4, 12, -128, 0, 0, 1, -9, -20}}}, int8_of(1. / 256, -128)),
      (Values{-37, -100, -120, 0, -128, -53, -53, -40, -112, -126}));
  EXPECT_THAT(
      run(Softmax{0, 0.5}, {{quantized(uint8, 0.03, 0), {4}, {255, 200, 100, 0}}}, quantized(uint8, 1. / 256, 0)),
      ElementsAre(164, 72, 16, 4));
  EXPECT_THAT(
      run(Mean{{1}}, {{int8_of(0.05, -7), {3, 3}, {-128, 5, 9, 100, 101, 127, -7, -6, -6}}}, int8_of(0.04, -20)),
      ElementsAre(-59, 125, -19));
  EXPECT_THAT(run(Pool2d{Pool2d::Kind::average, 1, 2, {}, {.pad_after = 1}},
                  {{int8_of(0.1, 50), {1, 1, 5, 1}, {-3, 0, 3, -128, 7}}}),
              ElementsAre(-2, 2, -63, -61, 7));
}

TEST(LikeTflite, SoftmaxOfInt16) {
  EXPECT_THAT(run(Softmax{}, {{quantized(int16, 0.001F, 0), {5}, {-32768, -700, 0, 900, 1500}}},
                  quantized(int16, 1.0F / 32768, 0)),
              ElementsAre(1, 1928, 3883, 9552, 17404));
}

TEST(Extremes, HaveDefinedResults) {
  EXPECT_THAT(run(Convert{}, {{{}, {3}, {NAN, INFINITY, -1e30}}}, int8_of(1e-30, 5)), ElementsAre(5, 127, -128));
  EXPECT_THAT(run(Softmax{}, {{int8_of(1), {5000}}}, int8_of(1. / 256, -128)), Each(-128));
  EXPECT_THAT(run(Softmax{}, {{int8_of(1e30), {2}, {0, 1}}}, int8_of(1. / 256, -128)), ElementsAre(-128, 127));
}

TEST(Refusal, NamesTheNodeTheOperatorAndBothNumbers) {
  EXPECT_EQ(refusal(Conv2d{}, {{{}, {1, 8, 8, 32}}, {{}, {4, 3, 3, 3}}}),
            "node: error: conv2d: the data has 32 channels, but the kernel takes 3");
}

TEST(Refusal, OfBadShapesAndAttributes) {
  const Given image{{}, {1, 4, 4, 2}}, filter{{}, {3, 3, 3, 2}};
  const std::vector<std::pair<std::string, std::string>> cases{
      {refusal(Conv2d{}, {image}), "there are 1 inputs"},
      {refusal(Conv2d{}, {{{}, {4, 4, 2}}, filter}), "the data has rank 3"},
      {refusal(Conv2d{}, {image, filter, {{}, {2}}}), "the bias has 2 values, but the kernel has 3"},
      {refusal(Conv2d{.rows = {0}}, {image, filter}), "the stride is 0"},
      {refusal(Conv2d{.rows = {1, 2}}, {image, filter}), "spans 5 rows, but the padded data has 4"},
      {refusal(Conv2d{.rows = {1, INT64_MAX}}, {image, filter}), "the dilation is"},
      {refusal(Conv2d{.rows = {1 << 20}, .columns = {1 << 20}}, {image, filter}), "over the limit"},
      {refusal(Conv2d{.groups = 2}, {image, {{}, {3, 1, 1, 1}}}), "3 output channels do not divide into 2"},
      {refusal(Conv2d{.filter_layout = {0, 0, 1, 9}}, {image, filter}), "layout"},
      {refusal(Pool2d{.rows = same}, {image}), "max_pool: window 0 along the rows covers only padding"},
      {refusal(Pool2d{.overhang = {0, 1}}, {image}), "window 4 along the columns"},
      {refusal(Binary{}, {image, filter}), "do not broadcast"},
      {refusal(Binary{}, {{{}, {1 << 16, 1}}, {{}, {1, 1 << 16}}}), "add: a tensor of shape (65536, 65536) is over"},
      {refusal(Clamp{NAN, 1}, {image}), "is empty"},
      {refusal(Softmax{4}, {image}), "the axis is 4, but the data has rank 4"},
      {refusal(Mean{{2, 1}}, {image}), "do not ascend"},
      {refusal(Reshape{{INT64_MAX, INT64_MAX, 32}}, {image}), "the 32 elements"},
      {refusal(Reshape{{0}}, {{{int64}, {0}}}), "is empty"},
      {refusal(Gather{{{0, 2}}}, {{{}, {2}}}), "the position is 2, but must be from 0 to 1"},
      {refusal(Concat{0}, {{{}, {2, 3}}, {{}, {2, 4}}}), "differ beside axis 0"},
      {refusal(Bilinear{{NAN}, {0}}, {image}), "is outside an extent"},
      {refusal(Transpose{{0, 1, 1, 3}}, {image}), "does not name each"},
      {refusal(Pad{{0, 0, 0, -1}, {0, 0, 0, 0}}, {image}), "the padding is -1"}};
  for (const auto& [message, expected] : cases) EXPECT_THAT(message, HasSubstr(expected));
}

TEST(Refusal, OfBadElements) {
  const Shape shape{2, 1, 1, 2};
  const Given bytes{int8_of(1), shape};
  const std::vector<std::pair<std::string, std::string>> cases{
      {refusal(Convert{}, {{int8_of(0), shape}}), "the scale 0 is not positive"},
      {refusal(Convert{}, {bytes}, int8_of(1, 128)), "convert: the zero point 128 is outside the range of int8"},
      {refusal(Convert{}, {bytes}, int8_of(1e-20)), "multiplier"},
      {refusal(Convert{}, {{per_channel({1, 1, 1}, 0), shape}}), "3 scales or zero points for 2 channels"},
      {refusal(Convert{}, {{per_channel({1, 1}, 4), shape}}), "axis 4, but the tensor has rank 4"},
      {refusal(Conv2d{}, {bytes, {per_channel({1, 2}, 3), shape}}), "axis 3, but its output channels along axis 0"},
      {refusal(Conv2d{}, {{{}, shape}, bytes}), "the kernel is int8, but must be float32"},
      {refusal(Conv2d{}, {bytes, bytes, {{int64}, {2}}}), "the bias is int64, but must be int32"},
      {refusal(Reshape{{2, 2}}, {{per_channel({1, 2, 3, 4}, 0), {4}}}), "does not keep axis 0"},
      {refusal(Binary{Binary::Kind::power}, {bytes, bytes}), "power: quantised inputs are not supported"},
      {refusal(Binary{}, {{{int64}, shape}, {{int32}, shape}}), "the second input is int32, but must be int64"},
      {refusal(Softmax{}, {{quantized(int16, 1, 0), shape}}), "must have 1/32768"},
      {refusal(Concat{}, {bytes, {int8_of(2), shape}}), "differ in type"},
      {refusal(Lookup{{1, 2}}, {bytes}), "must have 256 values of int8"},
      {refusal(Unary{}, {bytes}), "must be floating-point"},
      {refusal(Softmax{}, {bytes}), "must have 1/256 and -128"},
      {refusal(Mean{{0}}, {{quantized(int16, 1, 0), {70000}}}), "sums 70000"},
      {refusal(Clamp{}, {bytes}, int8_of(2)), "must have the element type of the data"}};
  for (const auto& [message, expected] : cases) EXPECT_THAT(message, HasSubstr(expected));
}

TEST(Print, GivesALineToEachValue) {
  Network net{0, int8_of(0.5, -3)};
  const ValueId conv = net.conv(net.input({1, 4, 4, 3}), 2, 3, "first\nconv");
  EXPECT_EQ(to_string(net.finish({net.add(Clamp{0, 6}, {conv}, "relu")})),
            R"(%0 = input: int8(1, 4, 4, 3) scale 0.5 zero -3  # input
%1 = constant: int8(3, 3, 3, 2) scales along axis 3  # filter
%2 = conv2d(%0, %1, filter=HWIO, padding=((1, 1), (1, 1))): int8(1, 4, 4, 2) scale 0.5 zero -3  # first\x0aconv
%3 = clamp(%2, low=0, high=6): int8(1, 4, 4, 2) scale 0.5 zero -3  # relu
output %3  # output0
)");
}

}  // namespace
}  // namespace convmill::graph
