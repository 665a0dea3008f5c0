#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "driver/build.h"
#include "driver/verify.h"
#include "graph/networks.h"
#include "graph/reference.h"
#include "ir/walk.h"
#include "targets/interpreted.h"

namespace convmill {
namespace {

using namespace graph;

/// Up to four quantised operators in a row, with constants for each channel and other tensors among their operands.
void add_chain(Network& net, DType dtype, const Shape& shape) {
  const auto any_element = [&] { return net.any_element(dtype, 0.003F * static_cast<float>(net.between(1, 60))); };
  const ValueId first = net.port({any_element(), shape});
  ValueId value = first;
  for (int64_t left = net.between(1, 4); left > 0; --left) {
    const auto other = [&] {
      if (net.between(0, 2) == 0) return net.between(0, 1) == 0 ? first : net.port({any_element(), shape});
      return net.graph.add_constant("c", net.noise(dtype, {1, 1, 1, net.pick({1, shape[3]})}),
                                    any_element().quantization);
    };
    constexpr std::array kinds{Binary::Kind::add, Binary::Kind::subtract, Binary::Kind::multiply, Binary::Kind::prelu};
    const int64_t kind = net.between(0, 5);
    if (kind < 4) value = net.graph.add("binary", Binary{kinds.at(kind)}, {value, other()}, any_element());
    if (kind == 4) value = net.graph.add("convert", Convert{}, {value}, any_element());
    if (kind == 5) value = net.add(Clamp{0, 3}, {value});
  }
  net.output(value);
}

RC_GTEST_PROP(CortexM, ShortFormsAndTablesKeepAChainsMeaning, (unsigned seed)) {
  Network net{seed};
  add_chain(net, std::array{DType::int8, DType::int8, DType::uint8, DType::int16}.at(seed % 4),
            {1, net.pick({3, 3, 110}), 10, net.pick({1, 3})});
  const std::string target = std::array{"cortex-m0", "cortex-m4", "cortex-m55"}.at(net.between(0, 2));
  const Program program = compile(net.graph, {.target = target}).program;
  RC_PRE(program.steps.size() == 1 && ir::touches(program.steps[0].kernel.body, "in0"));
  RC_ASSERT(program.steps[0].strategy == "elements");
  RC_ASSERT(program.steps[0].remarks.scalar.value_or("") ==
            (target != "cortex-m55" ? "the core has no vectors for its arithmetic" : ""));
  const std::vector<Array> inputs = random_inputs(net.graph, seed);
  RC_ASSERT(difference(interpreted(program.steps[0], inputs), evaluate(net.graph, inputs).at(0)).value_or("") == "");
}

void expect_exact_on_board(const Compilation& compilation, const std::vector<Array>& inputs) {
  EXPECT_EQ(first_difference(compilation, inputs, build(compilation)->trace(inputs)).value_or(""), "")
      << compilation.program.target;
}

TEST(CortexM, ChainsAndCopiesAgreeWithTheReference) {
  Network net{5, quantized(DType::int8, 0.1F, -9)};
  for (int k = 0; k < 6; ++k)
    add_chain(net, k < 4 ? DType::int8 : k == 4 ? DType::uint8 : DType::int16, {1, k % 2 == 0 ? 80 : 2, 14, 5});
  const ValueId image = net.input({1, 3, 4, 19});
  net.output(net.add(Pad{{0, 1, 0, 2}, {0, 0, 2, 17}}, {image}));
  net.output(net.add(Concat{3}, {image, net.input({1, 3, 4, 2})}));
  for (const char* target : {"cortex-m4", "cortex-m55"}) {
    const Compilation compilation = compile(net.graph, {.target = target});
    EXPECT_EQ(compilation.program.steps.back().strategy, "copy");
    EXPECT_THAT(compilation.program.steps, testing::Each(testing::Field(&Step::declined, testing::IsEmpty())));
    expect_exact_on_board(compilation, random_inputs(net.graph, 1));
  }
}

TEST(CortexM, HeliumHasVectorsForSoftmaxAndTheCurvesOfAnLstm) {
  Network net;
  for (const auto& [dtype, shape] : {std::pair{DType::int8, Shape{3, 21, 1}},
                                     {DType::int8, {1, 700, 1}},
                                     {DType::uint8, {2, 3, 13}},
                                     {DType::int16, {2, 10, 1}},
                                     {DType::int16, {1, 4, 9}}}) {
    const bool is_wide = dtype == DType::int16;
    const ValueId data = net.port({quantized(dtype, is_wide ? 0.0002F : shape[1] > 512 ? 0.001F : 0.04F, 0), shape});
    const Element shares =
        is_wide ? quantized(dtype, 0x1p-15F, 0) : quantized(dtype, 0x1p-8F, static_cast<int32_t>(lowest(dtype)));
    net.output(net.graph.add("softmax", Softmax{.axis = 1}, {data}, shares));
  }
  const Element gate = quantized(DType::int16, 0x1p-15F, 0);
  for (const Sigmoid& curve : {Sigmoid{}, {.is_tanh = true}, {.is_tanh = true, .integer_bits = 6}})
    net.output(net.graph.add("curve", curve, {net.port({gate, {256, 256}})}, gate));
  const Compilation compilation = compile(net.graph, {.target = "cortex-m55"});
  for (const Step& step : compilation.program.steps) EXPECT_EQ(step.remarks.scalar, std::nullopt) << step.kernel.name;
  std::vector<Array> inputs = random_inputs(net.graph, 1);
  for (Array& all : std::span{inputs}.last(3))
    std::ranges::generate(all.elements<int16_t>(),
                          [next = INT16_MIN]() mutable { return static_cast<int16_t>(next++); });
  expect_exact_on_board(compilation, inputs);
}

TEST(CortexM, HeliumQuantisesAsADivisionWould) {
  constexpr float scale = 0.0123457F;
  std::vector<double> values{NAN, INFINITY, -INFINITY, 3e38, -3e38, 1e-40};
  for (int step = -130; step < 130; ++step) {
    const float tie = (static_cast<float>(step) + 0.5F) * scale;
    values.insert(values.end(), {std::nextafter(tie, -INFINITY), tie, std::nextafter(tie, INFINITY)});
  }
  Network net;
  const ValueId real = net.input({std::ssize(values)});
  for (const bool to_even : {false, true})
    net.output(net.graph.add("quantise", Convert{.ties_to_even = to_even}, {real}, quantized(DType::int8, scale, 3)));
  for (const char* target : {"cortex-m55", "cortex-m55+nomve.fp"}) {
    const Compilation compilation = compile(net.graph, {.target = target});
    for (const Step& step : compilation.program.steps) EXPECT_EQ(step.remarks.scalar, std::nullopt);
    const std::vector inputs{Array::of(DType::float32, {std::ssize(values)}, values)};
    EXPECT_EQ(build(compilation)->run(inputs), evaluate(net.graph, inputs)) << target;
  }
}

TEST(CortexM, FloatWeightsStayAsSmallAsTheyCame) {
  for (const auto& [target, bits] :
       {std::pair{"cortex-m4", 8}, {"cortex-m4", 4}, {"cortex-m55", 4}, {"cortex-m55", 8}, {"cortex-m55", 16}}) {
    const DType dtype = bits == 16 ? DType::float16 : DType::int8;
    Network net;
    const Shape filter{12, 3, 3, 11};
    Array weights = net.noise(dtype, filter), floats{DType::float32, filter};
    for (int64_t at = 0; at < floats.size(); ++at)
      floats.set_real(
          at, is_float(dtype) ? weights.real(at) : static_cast<float>(weights.integer(at) >> (8 - bits)) * 0.0071F);
    for (const int64_t side : {3, 8})
      net.output(net.add(Clamp{.low = 0},
                         {net.add(Conv2d{}, {net.input({1, side, side, 11}), net.graph.add_constant("w", floats)})}));
    const Compilation compilation = compile(net.graph, {.target = target});
    for (const Step& step : compilation.program.steps) {
      EXPECT_LT(step.weight_bytes(), weights.size() * bits / 8 * 3 / 2) << target;
      EXPECT_EQ(step.fallback.has_value(), std::string_view{target} == "cortex-m4");
    }
    expect_exact_on_board(compilation, random_inputs(net.graph, 1));
  }
}

}  // namespace
}  // namespace convmill
