#include <algorithm>
#include <cmath>

#include "graph/fixed_point.h"
#include "graph/reference/operators.h"
#include "graph/strided.h"
#include "support/error.h"

namespace convmill::graph::reference {
namespace {

double combine(Binary::Kind kind, double a, double b) {
  switch (kind) {
    case Binary::Kind::add: return a + b;
    case Binary::Kind::subtract: return a - b;
    case Binary::Kind::multiply: return a * b;
    case Binary::Kind::divide: return a / b;
    case Binary::Kind::minimum: return std::isnan(b) ? b : std::min(a, b);
    case Binary::Kind::maximum: return std::isnan(b) ? b : std::max(a, b);
    case Binary::Kind::power: return std::pow(a, b);
    default: return a >= 0 ? a : a * b;
  }
}

int64_t combine_integers(Binary::Kind kind, int64_t a, int64_t b) {
  const auto wrapping = static_cast<uint64_t>(a);
  switch (kind) {
    case Binary::Kind::add: return static_cast<int64_t>(wrapping + b);
    case Binary::Kind::subtract: return static_cast<int64_t>(wrapping - b);
    case Binary::Kind::multiply: return static_cast<int64_t>(wrapping * b);
    case Binary::Kind::divide: return a / std::max<int64_t>(b, 1);
    case Binary::Kind::minimum: return std::min(a, b);
    case Binary::Kind::maximum: return std::max(a, b);
    default: return a >> std::clamp<int64_t>(b, 0, 63);
  }
}

int64_t truncated(double value, DType dtype) {
  if (value >= static_cast<double>(highest(dtype))) return highest(dtype);
  return value > static_cast<double>(lowest(dtype)) ? static_cast<int64_t>(value) : lowest(dtype);
}

/// Brings both inputs to one fine scale, adds or subtracts there, and scales to the result's.
Array quantized_sum(const Tensor& a, const Tensor& b, int64_t sign, const TensorType& result) {
  const int bits = result.dtype == DType::int16 ? 15 : 20;
  const double common = 2.0 * std::max(a.type.scale(), b.type.scale());
  const Multiplier from_a{a.type.scale() / common}, from_b{b.type.scale() / common};
  const Multiplier to_result{std::ldexp(common / result.scale(), -bits)};
  return tabulate(result, [&](int64_t at) {
    const int64_t sum = from_a.rescale(a.steps(at) << bits) + sign * from_b.rescale(b.steps(at) << bits);
    return saturated(result, to_result.rescale(sum));
  });
}

/// The same with less headroom, which leaves room for the square.
Array quantized_squared_difference(const Tensor& a, const Tensor& b, const TensorType& result) {
  const double common = 2.0 * std::max(a.type.scale(), b.type.scale());
  const Multiplier from_a{a.type.scale() / common}, from_b{b.type.scale() / common};
  const int bits = result.dtype == DType::int16 ? 0 : 7;
  const Multiplier to_result{common * common / std::ldexp(result.scale(), 2 * bits)};
  return tabulate(result, [&](int64_t at) {
    const int64_t difference = from_a.rescale(a.steps(at) << bits) - from_b.rescale(b.steps(at) << bits);
    return saturated(result, to_result.rescale(difference * difference));
  });
}

}  // namespace

Array compute(const Binary& binary, const Inputs& inputs, const TensorType& result) {
  const Array first = broadcast(inputs[0].array, result.shape), second = broadcast(inputs[1].array, result.shape);
  if (result.is_unscaled_integer()) {
    Array output{result.dtype, result.shape};
    for (int64_t at = 0, count = output.size(); at < count; ++at)
      output.set_integer(at, combine_integers(binary.kind, first.integer(at), second.integer(at)));
    return output;
  }
  if (!result.quantization || binary.kind == Binary::Kind::minimum || binary.kind == Binary::Kind::maximum)
    return tabulate(result, [&](int64_t at) { return combine(binary.kind, first.real(at), second.real(at)); });
  const Tensor a{first, inputs[0].type}, b{second, inputs[1].type};
  if (binary.kind == Binary::Kind::add || binary.kind == Binary::Kind::subtract)
    return quantized_sum(a, b, binary.kind == Binary::Kind::add ? 1 : -1, result);
  if (binary.kind == Binary::Kind::squared_difference) return quantized_squared_difference(a, b, result);
  if (binary.kind == Binary::Kind::divide) {
    const float sa = a.type.scale(), sb = b.type.scale(), sy = result.scale();
    const Multiplier scale{result.dtype == DType::uint8 ? sa / (sb * sy) : sa / (double{sb} * sy)};
    return tabulate(
        result, [&](int64_t at) { return saturated(result, fixed_point_quotient(a.steps(at), b.steps(at), scale)); });
  }
  const Multiplier of_product{a.type.scale() * b.type.scale() / result.scale()};
  return tabulate(result, [&](int64_t at) {
    if (binary.kind == Binary::Kind::prelu && a.steps(at) >= 0)
      return saturated(result, Multiplier{a.type.scale() / result.scale()}.rescale(a.steps(at)));
    return saturated(result, of_product.rescale(a.steps(at) * b.steps(at)));
  });
}

Array compute(const Compare& compare, const Inputs& inputs, const TensorType& result) {
  const Array first = broadcast(inputs[0].array, result.shape), second = broadcast(inputs[1].array, result.shape);
  const auto holds = [&](auto a, auto b) {
    return (a < b && compare.kind != Compare::Kind::equal) || (a == b && compare.kind != Compare::Kind::less);
  };
  const auto whole = [](const Tensor& x, int64_t at) {
    return x.type.quantization ? Multiplier{x.type.scale()}.rescale(x.steps(at) * 256) : x.steps(at);
  };
  return tabulate(result, [&](int64_t at) {
    return is_float(first.dtype()) ? holds(first.real(at), second.real(at))
                                   : holds(whole({first, inputs[0].type}, at), whole({second, inputs[1].type}, at));
  });
}

Array compute(const Select& /*select*/, const Inputs& inputs, const TensorType& result) {
  const auto whole = [&](size_t k) { return broadcast(inputs[k].array, result.shape); };
  const Array condition = whole(0), a = whole(1), b = whole(2);
  Array output{result.dtype, result.shape};
  for (int64_t at = 0, count = output.size(); at < count; ++at)
    copy_element(condition.integer(at) != 0 ? a : b, at, output, at);
  return output;
}

Array compute(const Unary& unary, const Inputs& inputs, const TensorType& result) {
  return tabulate(result, [&](int64_t at) {
    const double x = inputs[0].array.real(at);
    switch (unary.kind) {
      case Unary::Kind::exp: return std::exp(x);
      case Unary::Kind::log: return std::log(x);
      case Unary::Kind::sqrt: return std::sqrt(x);
      case Unary::Kind::tanh: return std::tanh(x);
      case Unary::Kind::erf: return std::erf(x);
      case Unary::Kind::sin: return std::sin(x);
      case Unary::Kind::cos: return std::cos(x);
      case Unary::Kind::atan: return std::atan(x);
      case Unary::Kind::floor: return std::floor(x);
      case Unary::Kind::round: return std::nearbyint(x);
      case Unary::Kind::logistic: return 1 / (1 + std::exp(-x));
      case Unary::Kind::hard_swish: return x * std::clamp(x + 3, 0.0, 6.0) / 6;
    }
    throw InternalError{"a unary operator of no known kind"};
  });
}

Array compute(const Lookup& lookup, const Inputs& inputs, const TensorType& result) {
  const Array& data = inputs[0].array;
  return tabulate(result, [&](int64_t at) { return lookup.table[data.integer(at) - lowest(data.dtype())]; });
}

Array compute(const Curve& curve, const Inputs& inputs, const TensorType& result) {
  return tabulate(result, [&](int64_t at) {
    const int64_t u = (inputs[0].array.integer(at) * curve.multiplier + curve.offset) >> curve.shift;
    const std::vector<Curve::Piece>& pieces = u < 0 && !curve.below.empty() ? curve.below : curve.above;
    const Curve::Piece& piece = pieces[std::min(std::abs(u) >> curve.bits, std::ssize(pieces) - 1)];
    return (piece.start + piece.slope * (std::abs(u) % (1 << curve.bits))) >> curve.result_shift;
  });
}

Array compute(const Sigmoid& sigmoid, const Inputs& inputs, const TensorType& result) {
  const auto function = sigmoid.is_tanh ? fixed_point_tanh : fixed_point_logistic;
  return tabulate(result, [&](int64_t at) { return function(inputs[0].array.integer(at), sigmoid.integer_bits); });
}

Array compute(const Rescale& rescale, const Inputs& inputs, const TensorType& result) {
  const auto whole = [&](size_t k) { return broadcast(inputs[k].array, result.shape); };
  const Array data = whole(0), multipliers = whole(1), shifts = whole(2);
  return tabulate(result, [&](int64_t at) {
    const int64_t product = (data.integer(at) - rescale.data_zero) * multipliers.integer(at);
    const int64_t shift = std::clamp<int64_t>(shifts.integer(at), 1, 63);
    const uint64_t half = uint64_t{1} << (shift - 1), rest = static_cast<uint64_t>(product) % (2 * half);
    const bool rounds_up = rest > half || (rest == half && (rescale.ties == Rescale::Ties::up || product > 0));
    return std::clamp((product >> shift) + (rounds_up ? 1 : 0) + rescale.result_zero, lowest(result.dtype),
                      highest(result.dtype));
  });
}

Array compute(const FloatRescale& rescale, const Inputs& inputs, const TensorType& result) {
  const auto step = [&](double value) { return round_to(rescale.arithmetic, value); };
  const int64_t stride = result.shape.empty() ? 1 : strides_of(result.shape)[rescale.axis];
  return tabulate(result, [&](int64_t at) {
    const auto own = [&](const auto& list) { return step(static_cast<double>(list[at / stride % std::ssize(list)])); };
    const double centred = step(step(inputs[0].array.real(at)) - own(rescale.data_zeros));
    const double real = step(step(centred * own(rescale.multipliers)) + step(rescale.result_zero));
    const bool rounds_down = rescale.ties == Rescale::Ties::away_from_zero && real < 0;
    return truncated(rounds_down ? std::ceil(step(real - 0.5)) : std::floor(step(real + 0.5)), result.dtype);
  });
}

Array compute(const Cast& /*cast*/, const Inputs& inputs, const TensorType& result) {
  const Array& data = inputs[0].array;
  if (result.dtype == data.dtype()) return data;
  if (is_float(result.dtype)) return tabulate(result, [&](int64_t at) { return data.integer(at); });
  Array output{result.dtype, result.shape};
  for (int64_t at = 0, count = output.size(); at < count; ++at)
    output.set_integer(at, is_float(data.dtype()) ? truncated(data.real(at), result.dtype) : data.integer(at));
  return output;
}

Array compute(const Clamp& clamp, const Inputs& inputs, const TensorType& result) {
  const double low = stored(result, clamp.low), high = stored(result, clamp.high);
  return tabulate(result, [&](int64_t at) { return std::clamp(inputs[0].array.real(at), low, high); });
}

Array compute(const Convert& convert, const Inputs& inputs, const TensorType& result) {
  const Tensor& data = inputs[0];
  if (data.type.quantization && result.quantization) {
    const Multiplier multiplier{double{data.type.scale()} / result.scale()};
    return tabulate(result, [&](int64_t at) { return saturated(result, multiplier.rescale(data.steps(at))); });
  }
  const auto channel_of = channel_finder(result.quantization ? result : data.type);
  if (!data.type.quantization)
    return tabulate(
        result, [&](int64_t at) { return stored(result, data.array.real(at), channel_of(at), convert.ties_to_even); });
  return tabulate(result, [&](int64_t at) {
    const int64_t channel = channel_of(at);
    return static_cast<float>((data.array.real(at) - data.type.zero_point(channel)) * data.type.scale(channel));
  });
}

}  // namespace convmill::graph::reference
