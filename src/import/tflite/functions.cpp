#include "import/tflite/functions.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include "graph/fixed_point.h"
#include "import/common/composites.h"
#include "import/common/functions.h"
#include "import/tflite/curves.h"

namespace convmill::importer::tflite {
namespace {

using Function = graph::Unary::Kind;

/// A Lookup, from a function that takes each stored value to the result's steps above its zero point.
ValueId tabulated(Operator& op, ValueId data, const std::function<double(int64_t)>& steps) {
  const graph::Element from = op.type(data), to = element_of(op.output());
  if (!from.quantization || !to.quantization || size_of(from.dtype) != 1 || to.dtype != from.dtype)
    throw refusal("the data is {}, but it and the result must be float or quantised to 8 bits",
                  to_string(op.type(data)));
  if (!std::isnormal(to.scale())) throw refusal("the result's scale is {}", to.scale());
  graph::Lookup lookup;
  op.budget().spend(256 * size_of(DType::int64));
  for (int64_t stored = lowest(from.dtype); stored <= highest(from.dtype); ++stored) {
    const int64_t limited = std::llround(std::fmin(std::fmax(steps(stored), -512), 512));
    lookup.table.push_back(std::clamp(limited + to.zero_point(), lowest(to.dtype), highest(to.dtype)));
  }
  return op.add(lookup, {data}, to);
}

/// A table or a curve, from values of the function that are worked out in float32.
ValueId through_floats(Operator& op, const RealFunction& function) {
  const graph::Element data = op.type(op.input(0));
  if (data.dtype == DType::int16) return int16_curve(op, function);
  const float inverse = 1 / element_of(op.output()).scale();
  return tabulated(op, op.input(0), [&](int64_t stored) {
    return function(data.scale() * static_cast<float>(stored - data.zero_point())) * inverse;
  });
}

/// These go by way of double, so that every C library gives the same.
float rounded_exp(float x) { return static_cast<float>(std::exp(double{x})); }
float rounded_tanh(float x) { return static_cast<float>(std::tanh(double{x})); }

float exact_gelu(float x) {
  return 0.5F * x * static_cast<float>(std::erfc(double{x * (-std::numbers::sqrt2_v<float> / 2)}));
}

float approximate_gelu(float x) {
  constexpr auto root_of_2_over_pi = static_cast<float>(std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return 0.5F * x * (1 + rounded_tanh(root_of_2_over_pi * (x + 0.044715F * x * x * x)));
}

/// TFLite drops the fraction of a step, and refuses a negative number, for which we give 0.
ValueId square_root(Operator& op) {
  const graph::Element from = op.type(op.input(0)), to = element_of(op.output());
  if (from.dtype != DType::int16) {
    return tabulated(op, op.input(0), [&](int64_t stored) {
      return std::trunc(std::sqrt(std::max(from.scale() * static_cast<float>(stored - from.zero_point()), 0.0F)) /
                        to.scale());
    });
  }
  if (to.dtype != DType::int16 || to.zero_point() != 0)
    throw refusal("the result must be int16 too, with a zero point of 0");
  const ValueId real = op.add_step(graph::Convert{}, {op.input(0)}, graph::Element{DType::float32});
  const ValueId root = op.add(graph::Unary{Function::sqrt}, {op.add_step(graph::Clamp{.low = 0}, {real})});
  const ValueId steps = scalar_step(op, graph::Binary::Kind::divide, root, to.scale());
  const ValueId whole =
      op.add_step(graph::Cast{}, {op.add_step(graph::Clamp{.high = INT16_MAX}, {steps})}, graph::Element{DType::int16});
  return op.add_step(graph::Cast{}, {whole}, to);
}

/// Where there is no logarithm, the result is the least that there is.
ValueId logarithm(Operator& op) {
  const graph::Element to = element_of(op.output());
  const float least = (static_cast<float>(lowest(to.dtype)) - static_cast<float>(to.zero_point())) * to.scale();
  return through_floats(op, [=](float x) { return x > 0 ? static_cast<float>(std::log(double{x})) : least; });
}

int64_t saturate16(int64_t value) { return std::clamp<int64_t>(value, INT16_MIN, INT16_MAX); }

/// value / 2^bits, with ties away from zero.
int64_t shifted(int64_t value, int bits) { return std::llround(std::ldexp(static_cast<double>(value), -bits)); }

/// A 16-bit value times the leading 16 bits of a multiplier's significand.
int64_t times_leading(int64_t value, const graph::Multiplier& multiplier) {
  return (value * saturate16((multiplier.significand + (1 << 15)) >> 16) + (1 << 14)) >> 15;
}

/// TFLite forms x and the gate, (x / 3 limited to [-1, 1] + 1) / 2, as 16-bit fixed-point numbers.
ValueId hard_swish(Operator& op) {
  const graph::Element data = op.type(op.input(0));
  const float fine = data.scale() / 128, ratio = fine / element_of(op.output()).scale();
  if (!(ratio > 0 && ratio < 1 && fine < 1)) throw refusal("the scales are out of the range of TFLite's kernel");
  const graph::Multiplier to_result{ratio}, to_gate{fine / (3.0F / 32768)};
  return tabulated(op, op.input(0), [&](int64_t stored) {
    const int64_t x = (stored - data.zero_point()) * 128;
    const int64_t third = to_gate.exponent > 0
                              ? saturate16(2 * times_leading(saturate16(x << (to_gate.exponent - 1)), to_gate))
                              : shifted(times_leading(x, to_gate), -to_gate.exponent);
    return static_cast<double>(shifted((third + 32768) / 2 * times_leading(x, to_result) / 32768, -to_result.exponent));
  });
}

/// A quantised slope is one step of its own size, which gives the multiplier that TFLite uses.
ValueId with_slope(Operator& op, float alpha) {
  const graph::Element data = op.type(op.input(0));
  const int32_t zero = data.dtype == DType::uint8 ? 1 : 0;
  const double sign = alpha > 0 ? 1 : alpha < 0 ? -1 : 0;
  const ValueId slope = data.quantization
                            ? op.add_constant(Array::of(data.dtype, {}, {zero + sign}),
                                              graph::Quantization{{alpha == 0 ? 1 : std::abs(alpha)}, {zero}})
                            : op.add_scalar(data.dtype, alpha);
  return binary(op, graph::Binary::Kind::prelu, op.input(0), slope, element_of(op.output()));
}

}  // namespace

ValueId unary(Operator& op, Function kind) {
  const graph::Element data = op.type(op.input(0));
  if (!data.quantization) return op.add(graph::Unary{kind}, {op.input(0)});
  if (kind == Function::exp) return through_floats(op, rounded_exp);
  if (kind == Function::log) return logarithm(op);
  if (kind == Function::sqrt) return square_root(op);
  if (data.dtype != DType::int16) {
    if (kind == Function::hard_swish) return hard_swish(op);
    if (kind == Function::tanh) return through_floats(op, rounded_tanh);
    return through_floats(op, [](float x) { return 1 / (1 + rounded_exp(-x)); });
  }
  if (kind == Function::tanh || kind == Function::logistic) return int16_sigmoid(op, kind == Function::tanh);
  // TFLite has no int16 kernel for hard swish.
  const ValueId real = op.add_step(graph::Convert{}, {op.input(0)}, graph::Element{DType::float32});
  return op.add_step(graph::Convert{}, {op.add(graph::Unary{kind}, {real})}, element_of(op.output()));
}

ValueId gelu_of(Operator& op) {
  const auto* options = optional_options<schema::GeluOptions>(op);
  const bool approximate = options != nullptr && options->approximate();
  if (op.type(op.input(0)).quantization) return through_floats(op, approximate ? approximate_gelu : exact_gelu);
  return gelu(op, op.input(0), approximate);
}

ValueId elu_of(Operator& op) {
  if (!op.type(op.input(0)).quantization) return elu(op, op.input(0), 1);
  return through_floats(op, [](float x) { return x < 0 ? static_cast<float>(std::expm1(double{x})) : x; });
}

/// Zero gives the most that there is, and so does a negative number, which TFLite refuses.
ValueId rsqrt(Operator& op) {
  const graph::Element from = op.type(op.input(0)), to = element_of(op.output());
  if (!from.quantization) return inverse_root(op, op.input(0));
  if (from.dtype == DType::int16)
    return int16_curve(op, [&](float x) { return x > 0 ? 1 / std::sqrt(x) : INT16_MAX * to.scale(); });
  return tabulated(op, op.input(0), [&](int64_t stored) -> double {
    if (stored <= from.zero_point()) return INFINITY;
    const graph::Multiplier scale{std::min(1.0 / (std::sqrt(from.scale()) * std::abs(to.scale())), 0x1p19)};
    return static_cast<double>(graph::fixed_point_inverse_root(stored - from.zero_point(), scale));
  });
}

/// The slopes of int16 data are int8, as its weights are.
ValueId prelu(Operator& op) {
  ValueId slopes = op.input(1);
  if (const graph::Element own = op.type(slopes); own.dtype == DType::int8 && op.dtype(op.input(0)) == DType::int16)
    slopes =
        op.add_step(graph::Convert{}, {slopes}, graph::Element{DType::int16, graph::Quantization{{own.scale()}, {0}}});
  return binary(op, graph::Binary::Kind::prelu, op.input(0), slopes, element_of(op.output()));
}

ValueId leaky_relu(Operator& op) {
  const auto* options = optional_options<schema::LeakyReluOptions>(op);
  return with_slope(op, options == nullptr ? 0 : options->alpha());
}

ValueId abs_of(Operator& op) {
  return op.type(op.input(0)).quantization ? with_slope(op, -1) : absolute(op, op.input(0));
}

ValueId rescaled_part(Operator& op, ValueId part) {
  const graph::Element from = op.type(part), to = element_of(op.output());
  if (from == to) return part;
  if (from.dtype != DType::uint8) return op.add_step(graph::Convert{}, {part}, to);
  const float ratio = from.scale() * (1 / to.scale());
  return tabulated(op, part, [&](int64_t stored) {
    return static_cast<float>(stored) * ratio - static_cast<float>(from.zero_point()) * ratio;
  });
}

}  // namespace convmill::importer::tflite
