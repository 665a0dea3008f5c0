#include "import/tflite/tflite.h"

#include <cmath>
#include <functional>

#include "graph/optimize.h"
#include "import/tflite_model.h"

namespace convmill::tflite_model {
namespace {

TEST(Tflite, PadsSameAtTheEndAndSplitsOffTheActivation) {
  Model model{{"x", {1, 1, 4, 1}}};
  model.call(Builtin::CONV_2D, {0, model.add_floats({1, 1, 3, 1}, {1, 1, -1}), model.add_floats({1}, {1})},
             schema::CreateConvOptions(model.file, Padding::SAME, 2, 1, Activation::RELU6));
  const graph::Graph graph = model.load();
  expect_output(graph, {counting({1, 1, 4, 1})}, floats({1, 1, 2, 1}, {1, 6}));
  ASSERT_EQ(graph.nodes().size(), 2);
  EXPECT_EQ(graph.nodes()[0].name, "y");
  EXPECT_EQ(graph.nodes()[1].name, "y/clamp");
}

TEST(Tflite, TakesGroupsFromTheFilter) {
  Model grouped{{"x", {1, 1, 1, 4}}};
  grouped.call(Builtin::CONV_2D, {0, grouped.add_floats({2, 1, 1, 2}, {1, 10, 100, 1000}), -1},
               schema::CreateConvOptions(grouped.file, Padding::VALID, 1, 1));
  expect_output(grouped.load(), {counting({1, 1, 1, 4})}, floats({1, 1, 1, 2}, {21, 4300}));

  Model depthwise{{"x", {1, 1, 1, 2}}};
  depthwise.call(Builtin::DEPTHWISE_CONV_2D, {0, depthwise.add_floats({1, 1, 1, 4}, {1, 10, 100, 1000})},
                 schema::CreateDepthwiseOptions(depthwise.file, Padding::VALID, 1, 1));
  expect_output(depthwise.load(), {counting({1, 1, 1, 2})}, floats({1, 1, 1, 4}, {1, 10, 200, 2000}));
}

TEST(Tflite, FoldsBatchesIntoADilation) {
  Model model{{"x", {1, 6, 1}}};
  const int block = model.add_integers({1}, {2});
  int value = model.call(Builtin::SPACE_TO_BATCH_ND, {0, block, model.add_integers({1, 2}, {2, 0})});
  value = model.call(Builtin::EXPAND_DIMS, {value, model.add_integers({}, {1})});
  value = model.call(Builtin::CONV_2D, {value, model.add_floats({1, 1, 2, 1}, {10, 1})},
                     schema::CreateConvOptions(model.file, Padding::VALID, 1, 1, Activation::RELU));
  value = model.call(Builtin::RESHAPE, {value, model.add_integers({3}, {2, 3, 1})});
  model.call(Builtin::BATCH_TO_SPACE_ND, {value, block, model.add_integers({1, 2}, {0, 1})});
  const graph::Graph graph = graph::optimize(model.load());
  expect_output(graph, {counting({1, 6, 1})}, floats({1, 5, 1}, {1, 2, 13, 24, 35}));
  for (const graph::Node& node : graph.nodes()) {
    EXPECT_FALSE((graph::is_any<graph::Pad, graph::Transpose>(node.op)));
    if (const auto* conv = std::get_if<graph::Conv2d>(&node.op)) {
      EXPECT_EQ(conv->columns.dilation, 2);
    }
  }
}

/// The expected results, but for HARD_SWISH, which they lack, are those of LiteRT's reference kernels.
TEST(Tflite, InterpolatesFunctionsOfInt16) {
  const auto int16s = [](const std::vector<double>& values) { return Array::of(DType::int16, {5}, values); };
  const auto expect = [&](Builtin code, float scale, const std::vector<double>& results) {
    Model model{{"x", {5}, TensorType::INT16, {0.00033F}, {0}}};
    model.call<void>(code, {0}, {}, {"y", {}, TensorType::INT16, {scale}, {0}});
    expect_output(model.load(), {int16s({-32768, -3000, 0, 777, 9000})}, int16s(results));
  };
  expect(Builtin::LOGISTIC, 0x1p-15F, {1, 8878, 16384, 18473, 31168});
  expect(Builtin::TANH, 0x1p-15F, {-32767, -24816, 0, 8223, 32596});
  expect(Builtin::EXP, 0.001F, {0, 372, 1000, 1292, 19489});
  expect(Builtin::GELU, 0.001F, {0, -159, 0, 154, 2965});
  expect(Builtin::LOG, 0.001F, {-32768, -32768, -25717, -1360, 1088});
  expect(Builtin::HARD_SWISH, 0.001F, {0, -332, 0, 139, 2955});
}

Model per_channel_dense() {
  Model model{{"x", {1, 2, 2, 1}, TensorType::INT8, {1}, {0}}};
  const int weights = model.add({"w", {2, 4}, TensorType::INT8, {0.25, 0.5}, {0, 0}}, std::string(8, '\2'));
  const int bias =
      model.add({"b", {2}, TensorType::INT32, {0.25, 0.5}, {0, 0}, 3}, Array::of(DType::int32, {2}, {4, 4}).bytes());
  model.call(Builtin::FULLY_CONNECTED, {0, weights, bias}, {}, {"y", {1, 2}, TensorType::INT8, {1}, {-3}});
  return model;
}

TEST(Tflite, FlattensDenseDataAndKeepsAScaleForEachUnit) {
  expect_output(per_channel_dense().load(), {int8s({1, 2, 2, 1}, {1, 2, 3, 4})}, int8s({1, 2}, {3, 9}));
}

TEST(Tflite, WidensHybridAndHalfWeights) {
  Model model{{"x", {1, 1, 2}}};
  const int weights = model.add({"w", {1, 2}, TensorType::INT8, {0.5}, {0}}, "\2\6");
  const int half = model.add({"h", {1}, TensorType::FLOAT16}, Array::of(DType::float16, {1}, {0.25}).bytes());
  const int bias = model.call(Builtin::DEQUANTIZE, {half});
  model.call(Builtin::FULLY_CONNECTED, {0, weights, bias},
             schema::CreateFullyConnectedOptions(model.file, Activation::NONE, 0, true));
  expect_output(model.load(), {counting({1, 1, 2})}, floats({1, 1, 1}, {7.25}));
}

TEST(Tflite, TakesOldHybridWeightsForSigned) {
  Model model{{"x", {1, 2}}};
  model.call(Builtin::FULLY_CONNECTED, {0, model.add({"w", {1, 2}, TensorType::UINT8, {0.5}, {0}}, "\xfe\6")});
  expect_output(model.load(), {counting({1, 2})}, floats({1, 1}, {5}));
}

TEST(Tflite, TakesInt8SlopesForInt16Data) {
  Model model{{"x", {2}, TensorType::INT16, {1}, {0}}};
  model.call<void>(Builtin::PRELU, {0, model.add({"slope", {1}, TensorType::INT8, {0.125}, {3}}, "\5")}, {},
                   {"y", {}, TensorType::INT16, {1}, {0}});
  expect_output(model.load(), {Array::of(DType::int16, {2}, {-4000, 700})}, Array::of(DType::int16, {2}, {-1000, 700}));
}

TEST(Tflite, CastsFloatsTowardsZeroAndSaturates) {
  Model model{{"x", {5}}};
  model.call<void>(Builtin::CAST, {0}, {}, {"y", {}, TensorType::INT32});
  expect_output(model.load(), {floats({5}, {-2.7, 2.7, 3e9, -3e9, NAN})},
                Array::of(DType::int32, {5}, {-2, 2, INT32_MAX, INT32_MIN, INT32_MIN}));
}

TEST(Tflite, PoolsWithoutCountingPadding) {
  for (const auto& [code, expected] : {std::pair{Builtin::AVERAGE_POOL_2D, floats({1, 1, 2, 1}, {1.5, 3})},
                                       std::pair{Builtin::MAX_POOL_2D, floats({1, 1, 2, 1}, {2, 3})}}) {
    Model model{{"x", {1, 1, 3, 1}}};
    model.call(code, {0}, schema::CreatePoolOptions(model.file, Padding::SAME, 2, 1, 2, 1));
    expect_output(model.load(), {counting({1, 1, 3, 1})}, expected);
  }
}

TEST(Tflite, BroadcastsArithmetic) {
  const std::map<Builtin, std::vector<double>> cases{
      {Builtin::ADD, {3, 6, 5, 8}},       {Builtin::SUB, {-1, -2, 1, 0}},   {Builtin::MUL, {2, 8, 6, 16}},
      {Builtin::DIV, {0.5, 0.5, 1.5, 1}}, {Builtin::MINIMUM, {1, 2, 2, 4}}, {Builtin::MAXIMUM, {2, 4, 3, 4}}};
  for (const auto& [code, expected] : cases) {
    Model model{{"x", {2, 2}}};
    model.call(code, {0, model.add_floats({2}, {2, 4})});
    expect_output(model.load(), {counting({2, 2})}, floats({2, 2}, expected));
  }
}

TEST(Tflite, MovesData) {
  Model model{{"x", {6}}};
  int y = model.call(Builtin::RESHAPE, {0},
                     schema::CreateReshapeOptions(model.file, model.file.CreateVector(std::vector{2, -1})));
  y = model.call(Builtin::EXPAND_DIMS, {y, model.add_integers({}, {-1})});
  y = model.call(Builtin::TRANSPOSE, {y, model.add_integers({3}, {1, 2, 0})});
  y = model.call(Builtin::SQUEEZE, {y});
  y = model.call(Builtin::PADV2, {y, model.add_integers({2, 2}, {0, 0, 1, 0}), model.add_floats({}, {7})});
  model.call(Builtin::MEAN, {y, model.add_integers({2}, {-1, 1})});
  expect_output(model.load(), {counting({6})}, floats({3}, {4, 14.0 / 3, 16.0 / 3}));
}

TEST(Tflite, RequantisesInALoneRelu) {
  Model model{{"x", {3}}};
  int y = model.call(Builtin::QUANTIZE, {0}, {}, {"q", {3}, TensorType::INT8, {1}, {0}});
  y = model.call(Builtin::RELU6, {y}, {}, {"r", {3}, TensorType::INT8, {0.5}, {-128}});
  model.call(Builtin::DEQUANTIZE, {y});
  expect_output(model.load(), {floats({3}, {-4, 2, 9})}, floats({3}, {0, 2, 6}));
}

// The expected values of the next five tests are those of LiteRT's reference kernels, but where they say otherwise.
TEST(Tflite, TabulatesFunctionsOfBytes) {
  const auto expect = [](Builtin code, float scale, int64_t zero_point, const std::vector<double>& values) {
    Model model{{"x", {6}, TensorType::INT8, {0.05F}, {3}}};
    model.call(code, {0}, schema::CreateLeakyReluOptions(model.file, 0.1F),
               {"y", {6}, TensorType::INT8, {scale}, {zero_point}});
    expect_output(model.load(), {int8s({6}, {-128, -40, -11, 0, 17, 127})}, int8s({6}, values));
  };
  expect(Builtin::HARD_SWISH, 0.03F, -100, {-100, -110, -109, -102, -86, 107});
  expect(Builtin::LEAKY_RELU, 0.03F, -100, {-122, -107, -102, -101, -77, 107});
  expect(Builtin::LOGISTIC, 1.0F / 256, -128, {-128, -101, -43, -10, 43, 127});
  expect(Builtin::TANH, 1.0F / 128, 0, {-128, -125, -77, -19, 77, 127});
  expect(Builtin::GELU, 0.03F, -100, {-100, -101, -106, -102, -82, 107});
  expect(Builtin::LOG, 0.03F, -100, {-128, -128, -128, -128, -112, -39});
}

TEST(Tflite, GivesTheSoftmaxOfBytesIn16Bits) {
  Model model{{"x", {6}, TensorType::INT8, {0.05F}, {3}}};
  model.call(Builtin::SOFTMAX, {0}, schema::CreateSoftmaxOptions(model.file, 1),
             {"y", {}, TensorType::INT16, {0x1p-16F}, {-32768}});
  expect_output(model.load(), {int8s({6}, {-128, -40, -11, 0, 17, 127})},
                Array::of(DType::int16, {6}, {-32768, -32753, -32702, -32654, -32502, 32307}));
}

TEST(Tflite, DividesBytes) {
  const auto quotients = [](TensorType type, int64_t zero, const Array& data, const Array& divisors) {
    Model model{{"x", {static_cast<int>(data.size())}, type, {0.5}, {zero + 3}}};
    const int b = model.add({"b", {static_cast<int>(divisors.size())}, type, {0.25}, {zero}}, divisors.bytes());
    model.call<void>(Builtin::DIV, {0, b}, {}, {"y", {}, type, {0.5}, {zero - 2}});
    return values_of(graph::evaluate(model.load(), {data}).at(0));
  };
  using testing::ElementsAre;
  EXPECT_THAT(quotients(TensorType::INT8, 0, int8s({6}, {-128, -18, 12, 6, 3, 127}), int8s({6}, {-20, 8, 8, -8, 5, 1})),
              ElementsAre(24, -12, 3, -3, -2, 127));
  EXPECT_THAT(quotients(TensorType::UINT8, 128, Array::of(DType::uint8, {6}, {0, 110, 140, 134, 131, 255}),
                        Array::of(DType::uint8, {6}, {108, 136, 136, 120, 133, 129})),
              ElementsAre(152, 116, 131, 125, 126, 255));
  // LiteRT saturates for the first two, which are nearly 0, and refuses to divide by zero.
  EXPECT_THAT(quotients(TensorType::INT8, 0, int8s({5}, {4, 2, 4, 2, 3}), int8s({5}, {127, 127, 0, 0, 0})),
              ElementsAre(-2, -2, 127, -128, -2));
}

TEST(Tflite, ComputesTheFunctionsOfKerasNormalisations) {
  const auto of = [](Builtin code, float scale, const std::vector<double>& values) {
    Model model{{"x", {4}, TensorType::INT8, {0.25F}, {-4}}};
    const int two = model.add({"two", {}, TensorType::INT8, {0.5F}, {1}}, int8s({}, {5}).bytes());
    model.call<void>(code, code == Builtin::SQUARED_DIFFERENCE ? std::vector{0, two} : std::vector{0}, {},
                     {"y", {}, TensorType::INT8, {scale}, {0}});
    // The data stands for -1, 0, 4 and 25.
    expect_output(model.load(), {int8s({4}, {-8, -4, 12, 96})}, int8s({4}, values));
  };
  of(Builtin::ABS, 0.5F, {2, 0, 8, 50});
  of(Builtin::RSQRT, 0.01F, {127, 127, 50, 20});
  of(Builtin::ELU, 0.1F, {-6, 0, 40, 127});
  of(Builtin::SQUARED_DIFFERENCE, 0.5F, {18, 8, 8, 127});
}

TEST(Tflite, ComparesAcrossScales) {
  Model model{{"x", {3}, TensorType::INT8, {0.25F}, {-4}}};
  const int two = model.add({"two", {}, TensorType::INT8, {0.5F}, {1}}, int8s({}, {5}).bytes());
  model.call<void>(Builtin::GREATER_EQUAL, {0, two}, {}, {"y", {}, TensorType::BOOL});
  expect_output(model.load(), {int8s({3}, {3, 4, 5})}, Array::of(DType::boolean, {3}, {0, 1, 1}));
}

TEST(Tflite, FindsTheLeastOfBytes) {
  Model model{{"x", {2, 2}, TensorType::INT8, {1}, {3}}};
  model.call<void>(Builtin::REDUCE_MIN, {0, model.add_integers({1}, {1})}, {}, {"y", {}, TensorType::INT8, {1}, {3}});
  expect_output(model.load(), {int8s({2, 2}, {127, -128, 127, 126})}, int8s({2}, {-128, 126}));
}

TEST(Tflite, GathersWithinEachBatch) {
  Model model{{"x", {2, 3}}};
  model.call(Builtin::GATHER, {0, model.add_integers({2, 2}, {2, 0, 1, 1})},
             schema::CreateGatherOptions(model.file, 1, 1));
  expect_output(model.load(), {counting({2, 3})}, floats({2, 2}, {3, 1, 5, 5}));
}

TEST(Tflite, MultipliesMatricesByTheirTransposes) {
  Model model{{"x", {2, 1, 2}}};
  model.call(Builtin::BATCH_MATMUL, {0, 0}, schema::CreateBatchMatMulOptions(model.file, false, true));
  expect_output(model.load(), {counting({2, 1, 2})}, floats({2, 1, 1}, {5, 25}));
}

TEST(Tflite, RefusesFloatFunctionsOfQuantisedData) {
  Model model{{"x", {3}, TensorType::INT8, {1}, {0}}};
  model.call<void>(Builtin::LOG_SOFTMAX, {0}, {}, {"y", {}, TensorType::INT8, {0.0625F}, {127}});
  EXPECT_THAT(model.error(), AllOf(HasSubstr("LOG_SOFTMAX 'y'"), HasSubstr("must not be quantised")));
}

TEST(Tflite, QuantisedRootsDropTheirFractions) {
  for (const auto& [type, dtype] : {std::pair{TensorType::INT8, DType::int8}, {TensorType::INT16, DType::int16}}) {
    Model model{{"x", {5}, type, {1}, {0}}};
    model.call<void>(Builtin::SQRT, {0}, {}, {"y", {}, type, {0.25F}, {0}});
    // 4 times the roots are 5.66, 6.93, 8 and 45.08.
    expect_output(model.load(), {Array::of(dtype, {5}, {2, 3, 4, 127, -1})}, Array::of(dtype, {5}, {5, 6, 8, 45, 0}));
  }
}

TEST(Tflite, NormalisesRowsOfBytes) {
  const auto normalized = [](TensorType type, int64_t zero, float scale = 0x1p-7F) {
    Model model{{"x", {4, 3}, type, {0.05F}, {zero + 3}}};
    model.call<void>(Builtin::L2_NORMALIZATION, {0}, {}, {"y", {}, type, {scale}, {zero}});
    return model;
  };
  expect_output(normalized(TensorType::INT8, 0).load(), {int8s({4, 3}, {-128, -40, 17, 3, 3, 3, 4, 3, 3, 6, 7, 3})},
                int8s({4, 3}, {-121, -40, 13, 0, 0, 0, 127, 0, 0, 77, 102, 0}));
  expect_output(normalized(TensorType::UINT8, 128).load(),
                {Array::of(DType::uint8, {4, 3}, {0, 88, 145, 131, 131, 131, 130, 131, 131, 134, 135, 131})},
                Array::of(DType::uint8, {4, 3}, {7, 88, 141, 128, 128, 128, 0, 128, 128, 205, 230, 128}));
  EXPECT_THAT(normalized(TensorType::INT8, 0, 0.5).error(), HasSubstr("must have 1/128 and 0"));
}

TEST(Tflite, InterpolatesAroundPixelCentres) {
  const auto resized = [](TensorType type) {
    Model model{{"x", {1, 1, 3, 1}, type, {1}, {0}}};
    model.call(Builtin::RESIZE_BILINEAR, {0, model.add_integers({2}, {1, 7})},
               schema::CreateBilinearOptions(model.file, false, true), {"y", {}, type, {1}, {0}});
    return model.load();
  };
  expect_output(resized(TensorType::INT8), {int8s({1, 1, 3, 1}, {-128, 127, -3})},
                int8s({1, 1, 7, 1}, {-128, -92, 18, 127, 71, 16, -3}));
  expect_output(resized(TensorType::UINT8), {Array::of(DType::uint8, {1, 1, 3, 1}, {0, 255, 125})},
                Array::of(DType::uint8, {1, 1, 7, 1}, {0, 36, 146, 255, 199, 144, 125}));
}

TEST(Tflite, SlicesLikePython) {
  Model model{{"x", {2, 2, 3}}};
  const auto list = [&](const std::vector<double>& values) { return model.add_integers({4}, values); };
  // x[-1, ..., None, ::-2]
  model.call(Builtin::STRIDED_SLICE, {0, list({-1, 0, 0, 0}), list({0, 0, 0, 0}), list({1, 1, 1, -2})},
             schema::CreateStridedSliceOptions(model.file, 8, 8, 2, 4, 1));
  expect_output(model.load(), {counting({2, 2, 3})}, floats({2, 1, 2}, {9, 7, 12, 10}));
}

TEST(Tflite, SlicesToAnOffsetFromTheStart) {
  Model model{{"x", {6}}};
  const auto one = [&](double value) { return model.add_integers({1}, {value}); };
  model.call(Builtin::STRIDED_SLICE, {0, one(-3), one(2), one(1)},
             schema::CreateStridedSliceOptions(model.file, 0, 0, 0, 0, 0, true));
  expect_output(model.load(), {counting({6})}, floats({2}, {4, 5}));
}

TEST(Tflite, TransposesAConvolutionWhosePaddingIsNoMultipleOfItsStride) {
  Model model{{"x", {1, 1, 3, 1}}};
  model.call(Builtin::TRANSPOSE_CONV,
             {model.add_integers({4}, {1, 1, 6, 1}), model.add_floats({1, 1, 4, 1}, {1, 10, 100, 1000}), 0},
             schema::CreateTransposeConvOptions(model.file, Padding::SAME, 2, 1));
  expect_output(model.load(), {counting({1, 1, 3, 1})}, floats({1, 1, 6, 1}, {10, 102, 1020, 203, 2030, 300}));
}

TEST(Tflite, OpensOnlyTheExtentsOfTheSignature) {
  const auto relu = [](const std::vector<int>& signature) {
    Model model{{.name = "x", .shape = {1, 1}, .signature = signature}};
    model.call(Builtin::RELU, {0});
    return model;
  };
  const ImportOptions batch{.input_types = {{"x", {{5, 1}}}}};
  EXPECT_EQ(relu({-1, 1}).load().type(0).shape, (Shape{1, 1}));
  EXPECT_EQ(relu({-1, 1}).load(batch).type(0).shape, (Shape{5, 1}));
  EXPECT_THAT(relu({}).error(batch), HasSubstr("given the shape 5x1, but must be 1x1"));
  EXPECT_THAT(relu({1, -1}).error(), HasSubstr("--input-shape"));
}

Tensor shorts(float scale, const std::vector<int>& shape = {}) { return {"s", shape, TensorType::INT16, {scale}, {0}}; }

/// The results are those of TFLite 2.19's reference kernels.
TEST(Tflite, RoundsTheFinerOperandFirstWhereScalesArePowersOfTwo) {
  const auto int16s = [](const std::vector<double>& values) { return Array::of(DType::int16, {12}, values); };
  const Array a = int16s({1, 3, -1, -3, 2, 6, -2, -6, 32767, -32768, 5, 7});
  const Array b = int16s({-5, -5, 5, 5, 2, -6, 6, 2, 32767, 32767, 1, -1});
  for (const bool is_pot : {true, false}) {
    Model sum{shorts(0.25, {12})};
    sum.call(Builtin::ADD, {0, sum.add(shorts(1, {12}), b.bytes())},
             schema::CreateAddOptions(sum.file, Activation::NONE, is_pot), shorts(1));
    expect_output(sum.load(), {a},
                  is_pot ? int16s({-5, -4, 5, 4, 3, -4, 5, 0, 32767, 24575, 2, 1})
                         : int16s({-5, -4, 5, 4, 3, -5, 6, 1, 32767, 24575, 2, 1}));
  }
  Model difference{shorts(1, {12})};
  difference.call(Builtin::SUB, {0, difference.add(shorts(0.5, {12}), b.bytes())},
                  schema::CreateSubOptions(difference.file), shorts(1));
  expect_output(difference.load(), {a}, int16s({4, 6, -4, -6, 1, 9, -5, -7, 16383, -32768, 4, 8}));
}

/// So are these.
TEST(Tflite, RoundsAsTheStatedTypeOfTheSumsDoes) {
  const auto column = [](const std::vector<double>& values) { return Array::of(DType::int16, {4, 1}, values); };
  for (const TensorType sums : {TensorType::INT32, TensorType::INT64}) {
    Model model{shorts(1, {4, 1})};
    model.call(Builtin::FULLY_CONNECTED, {0, model.add({"w", {1, 1}, TensorType::INT8, {1}, {0}}, "\1"), -1},
               schema::CreateFullyConnectedOptions(model.file, Activation::NONE, 0, false, sums), shorts(4));
    expect_output(model.load(), {column({-6, -2, 1, 2})},
                  sums == TensorType::INT32 ? column({-2, -1, 1, 1}) : column({-1, 0, 0, 1}));
  }
}

TEST(Tflite, RefusesAnOptionThatItDoesNotKnow) {
  Model model{{"x", {2}}};
  const flatbuffers::uoffset_t start = model.file.StartTable();
  model.file.AddElement<int32_t>(flatbuffers::FieldIndexToOffset(2), 1, 0);
  model.call(Builtin::ADD, {0, 0}, flatbuffers::Offset<schema::AddOptions>{model.file.EndTable(start)});
  EXPECT_THAT(model.error(), HasSubstr("ADD 'y': it sets field 2 of its options"));
}

TEST(Tflite, NamesPortsAsTheSignatureDoes) {
  Model model{{.name = "serving_default_image:0", .shape = {1, 2}, .signature = {-1, 2}}};
  model.call<void>(Builtin::RELU, {0});
  model.add_signature("serving_default", "image", "scores");
  const std::string bytes = model.bytes();
  for (const char* name : {"image", "serving_default_image:0"}) {
    const graph::Graph graph = import_bytes("net.tflite", bytes, {.input_types = {{name, {{3, 2}}}}});
    EXPECT_EQ(graph.inputs().at(0).name, "image");
    EXPECT_EQ(graph.outputs().at(0).name, "scores");
    EXPECT_EQ(graph.type(graph.outputs().at(0).value).shape, (Shape{3, 2}));
  }
}

TEST(Tflite, DoesNotChooseAmongSignatures) {
  Model model{{"x", {2}}};
  model.call<void>(Builtin::RELU, {0});
  model.add_signature("encode", "image", "code");
  model.add_signature("decode", "code", "image");
  const std::string bytes = model.bytes();
  EXPECT_THAT(error_of([&] { import_bytes("net.tflite", bytes); }), HasSubstr("are: 'encode', 'decode'"));
  EXPECT_EQ(import_bytes("net.tflite", bytes, {.signature = "decode"}).inputs().at(0).name, "code");
}

TEST(Tflite, ListsEveryUnsupportedOperator) {
  Model model{{"x", {4}}};
  model.call(Builtin::WHERE, {model.call(Builtin::UNIQUE, {0}, {}, {"first"})}, {}, {"second"});
  EXPECT_THAT(model.error(), AllOf(HasSubstr("UNIQUE (node 'first')"), HasSubstr("WHERE (node 'second')")));
}

TEST(Tflite, NamesTheNodeAtFault) {
  const auto error = [](const std::function<int(Model&)>& filter, int stride) {
    Model model{{"x", {1, 1, 1, 1}}};
    model.call(Builtin::CONV_2D, {0, filter(model)}, schema::CreateConvOptions(model.file, Padding::SAME, stride, 1));
    return model.error();
  };
  EXPECT_THAT(error([](Model&) { return 0; }, 0), HasSubstr("net.tflite: error: CONV_2D 'y': the stride is 0"));
  EXPECT_THAT(error([](Model&) { return 99; }, 1), HasSubstr("CONV_2D 'y': there is no tensor 99"));
  EXPECT_THAT(error([](Model& m) { return m.add({"w", {1, 1, 1, 1}}); }, 1), HasSubstr("tensor 'w': it has no data"));
  EXPECT_THAT(error([](Model& m) { return m.add_floats({1, 1, 1, 2}, {1}); }, 1), HasSubstr("has 4 bytes"));
}

TEST(Tflite, SurvivesDamage) {
  expect_survives_damage(per_channel_dense().bytes(), [](const std::string& bytes) {
    importer::Budget budget;
    importer::tflite::translate(bytes, {}, budget);
  });
}

}  // namespace
}  // namespace convmill::tflite_model
