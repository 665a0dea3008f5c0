#include "import/tflite/curves.h"

#include <algorithm>
#include <cmath>

namespace convmill::importer::tflite {
namespace {

/// 65536 times the logistic function of k / 24, raised by half of what the next chord lacks at its middle.
int32_t logistic_knot(int k) {
  const auto at = [](double place) { return 65536 / (1 + std::exp(-place / 24)); };
  return k == 255 ? 65535 : static_cast<int32_t>(std::lround(at(k) + (at(k + 0.5) - (at(k) + at(k + 1)) / 2) / 2));
}

/// 512 pieces over the data's range, whose knots TFLite works out in float32.
graph::Curve fitted_curve(const RealFunction& function, const graph::Element& from, const graph::Element& to) {
  const float first = from.scale() * INT16_MIN, last = from.scale() * INT16_MAX, step = (last - first) / 512;
  const float inverse = 65536 / (to.scale() * INT16_MAX - to.scale() * INT16_MIN);
  const auto at = [&](float x) { return function(x) * inverse; };
  const auto limited = [](float value) {
    return static_cast<int32_t>(std::fmax(std::fmin(value, INT16_MAX), INT16_MIN));
  };
  const auto knot = [&](int k) {
    if (k == 512) return limited(std::round(at(last)));
    const float x = first + static_cast<float>(k) * step, start = std::round(at(x));
    const float chord = std::round((at(first + static_cast<float>(k + 1) * step) + start) / 2);
    const float error = chord - std::round(at(x + step / 2));
    return limited(start - std::round(error / 2));
  };
  graph::Curve curve{.offset = 32768, .bits = 7, .result_shift = 7};
  for (int k = 0; k < 512; ++k) curve.above.push_back({knot(k) * 128 + 64, knot(k + 1) - knot(k)});
  return curve;
}

/// The result's element, once the curve is paid for.
graph::Element curve_result(Operator& op) {
  graph::Element to = element_of(op.output());
  if (!to.quantization || !std::isnormal(to.scale()) || to.scale() < 0 || op.type(op.input(0)).zero_point() != 0 ||
      to.zero_point() != 0)
    throw refusal("int16 data and its result must have scales, and zero points of 0");
  op.budget().spend(512 * sizeof(graph::Curve::Piece));
  return to;
}

}  // namespace

/// Both work in steps of 1/12288, and share their knots, since tanh(x) is 2 * logistic(2 * x) - 1.
graph::Curve sigmoid_curve(float scale, bool is_tanh) {
  graph::Curve curve{.bits = is_tanh ? 8 : 9, .result_shift = is_tanh ? 8 : 10};
  const std::optional<int> exponent = exponent_of(scale);
  double multiplier = scale * 12288.0;
  if (exponent == -12 || (is_tanh && exponent == -11)) {
    multiplier = exponent == -12 ? 3 : 6;
  } else {
    for (; multiplier <= 32767.0 / 2 && curve.shift <= 30; ++curve.shift) multiplier *= 2;
  }
  if (multiplier >= 32768) throw refusal("the data's scale, {}, is out of the range of TFLite's kernel", scale);
  curve.multiplier = static_cast<int16_t>(multiplier);
  curve.offset = static_cast<int32_t>((int64_t{1} << curve.shift) / 2);

  const int32_t half = 1 << (curve.result_shift - 1);
  for (int k = 0; k < 256; ++k) {
    const int32_t start = (k < 255 || is_tanh ? logistic_knot(k) : 65534) << curve.bits;
    const int32_t slope = k < 255 ? logistic_knot(k + 1) - logistic_knot(k) : 0;
    curve.above.push_back({start + half - (is_tanh ? 1 << 23 : 0), slope});
    curve.below.push_back({(is_tanh ? 1 << 23 : 1 << 25) - start + half - 1, -slope});
  }
  return curve;
}

ValueId int16_sigmoid(Operator& op, bool is_tanh) {
  const graph::Element to = curve_result(op);
  if (exponent_of(to.scale()) != -15) throw refusal("the result has scale {}, but must have 1/32768", to.scale());
  return op.add(sigmoid_curve(op.type(op.input(0)).scale(), is_tanh), {op.input(0)}, to);
}

ValueId int16_curve(Operator& op, const RealFunction& function) {
  const graph::Element to = curve_result(op);
  return op.add(fitted_curve(function, op.type(op.input(0)), to), {op.input(0)}, to);
}

}  // namespace convmill::importer::tflite
