#include "graph/reference.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "graph/bilinear.h"
#include "graph/fixed_point.h"
#include "graph/strided.h"
#include "support/error.h"

namespace convmill::graph {
namespace {

/// An input's elements, with their meaning.
struct Tensor {
  const Array& array;
  const TensorType& type;

  /// An integer less its zero point, or a float as it is.
  double centred(int64_t at) const { return array.real(at) - type.zero_point(); }
  int64_t steps(int64_t at) const { return array.integer(at) - type.zero_point(); }
};
using Inputs = std::vector<Tensor>;

/// The stored integer that lies `steps` above the zero point, or the nearest that there is.
int64_t saturated(const Element& element, int64_t steps, int64_t channel = 0) {
  return std::clamp(steps + element.zero_point(channel), lowest(element.dtype), highest(element.dtype));
}

/// What is stored for a real number.
double stored(const Element& element, double real, int64_t channel = 0) {
  if (is_float(element.dtype)) return real;
  const float steps = std::round(static_cast<float>(real) / element.scale(channel));
  const auto limited = static_cast<int64_t>(std::isnan(steps) ? 0 : std::clamp(steps, -1e6F, 1e6F));
  return static_cast<double>(saturated(element, limited, channel));
}

/// The tensor whose element at each flat index is `element(at)`.
template <class Function>
Array tabulate(const TensorType& type, Function element) {
  Array result{type.dtype, type.shape};
  for (int64_t at = 0, count = result.size(); at < count; ++at) result.set_real(at, static_cast<double>(element(at)));
  return result;
}

bool is_unscaled_integer(const Element& element) { return !is_float(element.dtype) && !element.quantization; }

/// Maps a flat index to the channel whose scale applies to it.
auto channel_finder(const TensorType& type) {
  const bool varies = type.quantization && type.per_channel();
  const int64_t stride = varies ? strides_of(type.shape)[type.quantization->axis] : 1;
  const int64_t count = varies ? type.shape[type.quantization->axis] : 1;
  return [=](int64_t at) { return varies ? at / stride % count : 0; };
}

/// A window's place over an NHWC image.
struct Window {
  /// The window for a flat index over the output's batch, rows and columns.
  Window(const Shape& image, const Shape& output, const Slide& rows, const Slide& columns, int64_t pixel)
      : image{image},
        rows{rows},
        columns{columns},
        batch{pixel / output[2] / output[1]},
        top{pixel / output[2] % output[1] * rows.stride - rows.pad_before},
        left{pixel % output[2] * columns.stride - columns.pad_before} {}

  /// The flat index of the first channel under a tap, unless the tap is outside the image.
  std::optional<int64_t> under(int64_t ky, int64_t kx) const {
    const int64_t y = top + ky * rows.dilation, x = left + kx * columns.dilation;
    if (y < 0 || y >= image[1] || x < 0 || x >= image[2]) return std::nullopt;
    return ((batch * image[1] + y) * image[2] + x) * image[3];
  }
  bool overhangs(int64_t ky, int64_t kx) const {
    return top + ky * rows.dilation >= image[1] + rows.pad_after ||
           left + kx * columns.dilation >= image[2] + columns.pad_after;
  }

  const Shape& image;
  Slide rows, columns;
  int64_t batch, top, left;
};

/// Each output's sum of products, without the bias. For quantised inputs these are whole numbers, and exact.
std::vector<double> conv_sums(const Conv2d& conv, const Tensor& data, const Tensor& filter, const Shape& shape) {
  const auto [o, h, w, i] = conv.filter_layout;
  const int64_t height = filter.type.shape[h], width = filter.type.shape[w], depth = filter.type.shape[i];
  const int64_t outputs = shape[3], group_outputs = outputs / conv.groups;
  const Array hwio_filter = transposed(filter.array, {h, w, i, o});
  std::vector<float> weights(hwio_filter.size());
  for (int64_t at = 0; at < std::ssize(weights); ++at)
    weights[at] = static_cast<float>(hwio_filter.real(at) - filter.type.zero_point(at % outputs));

  std::vector<double> sums(element_count(shape));
  for (int64_t pixel = 0; pixel < std::ssize(sums) / outputs; ++pixel) {
    const Window window{data.type.shape, shape, conv.rows, conv.columns, pixel};
    for (int64_t tap = 0; tap < height * width; ++tap) {
      const std::optional<int64_t> first = window.under(tap / width, tap % width);
      if (!first) continue;
      for (int64_t group = 0; group < conv.groups; ++group) {
        double* sum = &sums[pixel * outputs + group * group_outputs];
        for (int64_t c = 0; c < depth; ++c) {
          const double value = data.centred(*first + group * depth + c);
          const float* weight = &weights[(tap * depth + c) * outputs + group * group_outputs];
          for (int64_t k = 0; k < group_outputs; ++k) sum[k] += value * weight[k];
        }
      }
    }
  }
  return sums;
}

Array compute(const Conv2d& conv, const Inputs& inputs, const TensorType& result) {
  const Tensor &data = inputs[0], &filter = inputs[1];
  const int64_t outputs = result.shape[3];
  const Array bias = inputs.size() == 3 ? inputs[2].array : Array{DType::int64, {outputs}};
  const std::vector<double> sums = conv_sums(conv, data, filter, result.shape);
  if (!result.quantization) return tabulate(result, [&](int64_t at) { return sums[at] + bias.real(at % outputs); });

  std::vector<Multiplier> multipliers;
  for (int64_t k = 0; k < outputs; ++k) {
    const double product = double{data.type.scale()} * filter.type.scale(k);
    multipliers.emplace_back((conv.rounds_scale_product ? static_cast<float>(product) : product) / result.scale());
  }
  const bool wide = data.type.dtype == DType::int16 && bias.dtype() == DType::int64;
  return tabulate(result, [&](int64_t at) {
    const auto sum = static_cast<int64_t>(std::llround(sums[at]) + static_cast<uint64_t>(bias.integer(at % outputs)));
    const Multiplier& multiplier = multipliers[at % outputs];
    return saturated(result, wide ? multiplier.rescale_wide(sum) : multiplier.rescale(sum));
  });
}

Array compute(const Pool2d& pool, const Inputs& inputs, const TensorType& result) {
  const Tensor& data = inputs[0];
  const int64_t channels = result.shape[3];
  return tabulate(result, [&](int64_t at) {
    const Window window{data.type.shape, result.shape, pool.rows, pool.columns, at / channels};
    double largest = -std::numeric_limits<double>::infinity(), sum = 0, count = 0;
    for (int64_t ky = 0; ky < pool.height; ++ky) {
      for (int64_t kx = 0; kx < pool.width; ++kx) {
        if (const std::optional<int64_t> first = window.under(ky, kx)) {
          const double value = data.array.real(*first + at % channels);
          largest = std::max(largest, value);
          sum += value;
          ++count;
        } else if (pool.count_padding && !window.overhangs(ky, kx)) {
          sum += result.zero_point();
          ++count;
        }
      }
    }
    if (pool.kind == Pool2d::Kind::max) return largest;
    if (is_unscaled_integer(result)) return std::trunc(sum / count);
    return result.quantization ? std::round(sum / count) : sum / count;
  });
}

double combine(Binary::Kind kind, double a, double b) {
  switch (kind) {
    case Binary::Kind::add: return a + b;
    case Binary::Kind::subtract: return a - b;
    case Binary::Kind::multiply: return a * b;
    case Binary::Kind::divide: return a / b;
    case Binary::Kind::minimum: return std::min(a, b);
    case Binary::Kind::maximum: return std::max(a, b);
    case Binary::Kind::power: return std::pow(a, b);
    default: return a >= 0 ? a : a * b;
  }
}

int64_t combine_integers(Binary::Kind kind, int64_t a, int64_t b) {
  switch (kind) {
    case Binary::Kind::add: return a + b;
    case Binary::Kind::subtract: return a - b;
    case Binary::Kind::multiply: return a * b;
    case Binary::Kind::divide: return a / std::max<int64_t>(b, 1);
    case Binary::Kind::minimum: return std::min(a, b);
    case Binary::Kind::maximum: return std::max(a, b);
    default: return a >> std::clamp<int64_t>(b, 0, 31);
  }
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

Array compute(const Binary& binary, const Inputs& inputs, const TensorType& result) {
  const Array first = broadcast(inputs[0].array, result.shape), second = broadcast(inputs[1].array, result.shape);
  if (is_unscaled_integer(result)) {
    return tabulate(result, [&](int64_t at) {
      return wrap_to(result.dtype, combine_integers(binary.kind, first.integer(at), second.integer(at)));
    });
  }
  if (!result.quantization || binary.kind == Binary::Kind::minimum || binary.kind == Binary::Kind::maximum)
    return tabulate(result, [&](int64_t at) { return combine(binary.kind, first.real(at), second.real(at)); });
  const Tensor a{first, inputs[0].type}, b{second, inputs[1].type};
  if (binary.kind == Binary::Kind::add || binary.kind == Binary::Kind::subtract)
    return quantized_sum(a, b, binary.kind == Binary::Kind::add ? 1 : -1, result);
  const Multiplier of_product{a.type.scale() * b.type.scale() / result.scale()};
  return tabulate(result, [&](int64_t at) {
    if (binary.kind == Binary::Kind::prelu && a.steps(at) >= 0)
      return saturated(result, Multiplier{a.type.scale() / result.scale()}.rescale(a.steps(at)));
    return saturated(result, of_product.rescale(a.steps(at) * b.steps(at)));
  });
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
      case Unary::Kind::logistic: return 1 / (1 + std::exp(-x));
      default: return x * std::clamp(x + 3, 0.0, 6.0) / 6;
    }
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

Array compute(const Cast& /*cast*/, const Inputs& inputs, const TensorType& result) {
  const Array& data = inputs[0].array;
  if (result.dtype == data.dtype()) return data;
  if (is_float(result.dtype)) return tabulate(result, [&](int64_t at) { return data.integer(at); });
  Array output{result.dtype, result.shape};
  for (int64_t at = 0, count = output.size(); at < count; ++at) output.set_integer(at, data.integer(at));
  return output;
}

Array compute(const Clamp& clamp, const Inputs& inputs, const TensorType& result) {
  const double low = stored(result, clamp.low), high = stored(result, clamp.high);
  return tabulate(result, [&](int64_t at) { return std::clamp(inputs[0].array.real(at), low, high); });
}

Array compute(const Convert& /*convert*/, const Inputs& inputs, const TensorType& result) {
  const Tensor& data = inputs[0];
  if (data.type.quantization && result.quantization) {
    const Multiplier multiplier{double{data.type.scale()} / result.scale()};
    return tabulate(result, [&](int64_t at) { return saturated(result, multiplier.rescale(data.steps(at))); });
  }
  const auto channel_of = channel_finder(result.quantization ? result : data.type);
  if (!data.type.quantization)
    return tabulate(result, [&](int64_t at) { return stored(result, data.array.real(at), channel_of(at)); });
  return tabulate(result, [&](int64_t at) {
    const int64_t channel = channel_of(at);
    return static_cast<float>((data.array.real(at) - data.type.zero_point(channel)) * data.type.scale(channel));
  });
}

std::vector<double> float_softmax(std::vector<double> row, double beta) {
  const double largest = std::ranges::max(row);
  for (double& value : row) value = std::exp(beta * (value - largest));
  const double sum = std::accumulate(row.begin(), row.end(), 0.0);
  for (double& value : row) value /= sum;
  return row;
}

Array compute(const Softmax& softmax, const Inputs& inputs, const TensorType& result) {
  const Tensor& data = inputs[0];
  const std::vector<int64_t> strides = strides_of(result.shape);
  const int64_t length = result.shape[softmax.axis], stride = strides[softmax.axis];
  Shape rows = result.shape;
  rows[softmax.axis] = 1;
  Array output{result.dtype, result.shape};
  for_each_offset(rows, strides, [&](int64_t /*at*/, int64_t first) {
    if (result.quantization) {
      std::vector<int64_t> row(length);
      for (int64_t k = 0; k < length; ++k) row[k] = data.steps(first + k * stride);
      const double step = double{softmax.beta} * data.type.scale();
      row = result.dtype == DType::int16 ? fixed_point_softmax16(row, step) : fixed_point_softmax(row, step);
      for (int64_t k = 0; k < length; ++k) output.set_integer(first + k * stride, saturated(result, row[k]));
    } else {
      std::vector<double> row(length);
      for (int64_t k = 0; k < length; ++k) row[k] = data.array.real(first + k * stride);
      row = float_softmax(std::move(row), softmax.beta);
      for (int64_t k = 0; k < length; ++k) output.set_real(first + k * stride, row[k]);
    }
  });
  return output;
}

/// The sums over the axes that the result lacks, divided by `count`.
Array divided_sums(const Tensor& data, int64_t count, const TensorType& result) {
  std::vector<double> sums(element_count(result.shape));
  for_each_offset(data.type.shape, broadcast_strides(result.shape),
                  [&](int64_t at, int64_t offset) { sums[offset] += data.centred(at); });
  if (is_unscaled_integer(result))
    return tabulate(result, [&](int64_t at) { return wrap_to(result.dtype, std::llround(sums[at]) / count); });
  if (!result.quantization) return tabulate(result, [&](int64_t at) { return sums[at] / static_cast<double>(count); });
  const Multiplier multiplier = Multiplier{double{data.type.scale()} / result.scale()}.divided_by(count);
  return tabulate(result, [&](int64_t at) { return saturated(result, multiplier.rescale(std::llround(sums[at]))); });
}

Array compute(const Mean& /*mean*/, const Inputs& inputs, const TensorType& result) {
  return divided_sums(inputs[0], inputs[0].array.size() / element_count(result.shape), result);
}

Array compute(const Reduction& reduction, const Inputs& inputs, const TensorType& result) {
  if (reduction.kind == Reduction::Kind::sum) return divided_sums(inputs[0], 1, result);
  const Array& data = inputs[0].array;
  std::vector<int64_t> best(element_count(result.shape), -1);
  for_each_offset(data.shape(), broadcast_strides(result.shape), [&](int64_t at, int64_t offset) {
    if (best[offset] < 0 || data.real(at) > data.real(best[offset])) best[offset] = at;
  });
  if (reduction.kind == Reduction::Kind::max) return tabulate(result, [&](int64_t at) { return data.real(best[at]); });
  const int64_t stride = strides_of(data.shape())[reduction.axes[0]], extent = data.shape()[reduction.axes[0]];
  return tabulate(result, [&](int64_t at) { return best[at] / stride % extent; });
}

Array compute(const Bilinear& bilinear, const Inputs& inputs, const TensorType& /*result*/) {
  return interpolated(inputs[0].array, bilinear);
}

Array compute(const Gather& gather, const Inputs& inputs, const TensorType& /*result*/) {
  return gathered(inputs[0].array, gather.positions);
}

Array compute(const Concat& concat, const Inputs& inputs, const TensorType& result) {
  std::vector<Array> parts;
  for (const Tensor& input : inputs) parts.push_back(input.array);
  return concatenated(parts, concat.axis, result.shape);
}

Array compute(const Reshape& reshape, const Inputs& inputs, const TensorType& /*result*/) {
  return inputs[0].array.reshaped(reshape.shape);
}

Array compute(const Transpose& transpose, const Inputs& inputs, const TensorType& /*result*/) {
  return transposed(inputs[0].array, transpose.axes);
}

Array compute(const Pad& pad, const Inputs& inputs, const TensorType& result) {
  const Array& data = inputs[0].array;
  const auto channel_of = channel_finder(result);
  Array output = tabulate(result, [&](int64_t at) { return stored(result, pad.value, channel_of(at)); });
  const std::vector<int64_t> strides = strides_of(result.shape);
  const int64_t first = std::inner_product(strides.begin(), strides.end(), pad.before.begin(), int64_t{0});
  for_each_offset(data.shape(), strides,
                  [&](int64_t at, int64_t offset) { output.set_real(first + offset, data.real(at)); });
  return output;
}

void check_fits(const Array& array, const TensorType& type) {
  if (array.dtype() != type.dtype || array.shape() != type.shape)
    throw InternalError{"{} given for {}", to_string(TensorType{{array.dtype()}, array.shape()}), to_string(type)};
}

}  // namespace

Array evaluate(const Graph& graph, const Node& node, const std::vector<Array>& inputs) {
  Inputs tensors;
  for (size_t k = 0; k < node.inputs.size(); ++k) {
    tensors.push_back({inputs.at(k), graph.type(node.inputs[k])});
    check_fits(tensors[k].array, tensors[k].type);
  }
  return std::visit([&](const auto& op) { return compute(op, tensors, graph.type(node.output)); }, node.op);
}

std::vector<Array> evaluate(const Graph& graph, const std::vector<Array>& inputs,
                            const std::function<void(const Node&, const Array&)>& observe) {
  std::map<ValueId, Array> live;
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    if (const std::optional<Array>& constant = graph.value(id).constant) live.emplace(id, *constant);
  }
  for (size_t k = 0; k < graph.inputs().size(); ++k) live.emplace(graph.inputs()[k].value, inputs.at(k));

  std::vector<int> uses = count_uses(graph);
  for (const Node& node : graph.nodes()) {
    std::vector<Array> operands;
    for (const ValueId input : node.inputs) {
      operands.push_back(live.at(input));
      if (--uses[input] == 0) live.erase(input);
    }
    const Array result = evaluate(graph, node, operands);
    if (observe) observe(node, result);
    live.emplace(node.output, result);
  }

  std::vector<Array> outputs;
  for (const Port& output : graph.outputs()) outputs.push_back(live.at(output.value));
  return outputs;
}

}  // namespace convmill::graph
