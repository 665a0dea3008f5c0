#include <algorithm>
#include <array>
#include <cmath>

#include "graph/fixed_point.h"
#include "graph/reference/operators.h"
#include "graph/strided.h"

namespace convmill::graph::reference {
namespace {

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

struct Neighbour {
  int64_t position;
  float weight;
};

/// Signed integers are weighted in steps of 1/1024.
std::array<Neighbour, 2> neighbours(float place, int64_t extent, DType dtype) {
  const auto inside = [&](float whole) { return std::clamp<int64_t>(std::llround(whole), 0, extent - 1); };
  const int64_t low = inside(std::floor(place));
  float share = place - static_cast<float>(low);
  if (dtype == DType::int8 || dtype == DType::int16) share = std::round(share * 1024) / 1024;
  return {{{low, 1 - share}, {inside(std::ceil(place)), share}}};
}

}  // namespace

Array compute(const Conv2d& conv, const Inputs& inputs, const TensorType& result) {
  const Tensor &data = inputs[0], &filter = inputs[1];
  const int64_t outputs = result.shape[3];
  const Array bias = inputs.size() == 3 ? inputs[2].array : Array{DType::int64, {outputs}};
  const std::vector<double> sums = conv_sums(conv, data, filter, result.shape);
  if (!result.quantization) return tabulate(result, [&](int64_t at) { return sums[at] + bias.real(at % outputs); });

  std::vector<Multiplier> multipliers;
  bool keeps_sums = result.dtype == DType::int32;
  for (int64_t k = 0; k < outputs; ++k) {
    const double product = double{data.type.scale()} * filter.type.scale(k);
    multipliers.emplace_back((conv.rounds_scale_product ? static_cast<float>(product) : product) / result.scale());
    keeps_sums &= product == result.scale();
  }
  const bool wide = data.type.dtype == DType::int16 && bias.dtype() == DType::int64;
  return tabulate(result, [&](int64_t at) {
    const auto sum = static_cast<int64_t>(std::llround(sums[at]) + static_cast<uint64_t>(bias.integer(at % outputs)));
    const Multiplier& multiplier = multipliers[at % outputs];
    return saturated(result, wide         ? multiplier.rescale_wide(sum)
                             : keeps_sums ? static_cast<int32_t>(sum)
                                          : multiplier.rescale(sum));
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
          largest = std::isnan(value) ? value : std::max(largest, value);
          sum += value;
          ++count;
        } else if (pool.count_padding && !window.overhangs(ky, kx)) {
          sum += result.zero_point();
          ++count;
        }
      }
    }
    if (pool.kind == Pool2d::Kind::max) return largest;
    if (result.is_unscaled_integer()) return std::trunc(sum / count);
    return result.quantization ? std::round(sum / count) : sum / count;
  });
}

Array compute(const Bilinear& places, const Inputs& inputs, const TensorType& result) {
  const Array& image = inputs[0].array;
  const Shape& shape = image.shape();
  const DType dtype = image.dtype();
  const int64_t rows = std::ssize(places.rows), columns = std::ssize(places.columns);
  // In uint8 each step is rounded to float32. For the signed integers, double is exact.
  const auto step = [&](double value) { return dtype == DType::uint8 ? round_to(DType::float32, value) : value; };
  return tabulate(result, [&](int64_t at) {
    const int64_t pixel = at / shape[3], batch = pixel / columns / rows;
    double sum = 0;
    for (const Neighbour& x : neighbours(places.columns[pixel % columns], shape[2], dtype)) {
      for (const Neighbour& y : neighbours(places.rows[pixel / columns % rows], shape[1], dtype)) {
        const int64_t source = ((batch * shape[1] + y.position) * shape[2] + x.position) * shape[3] + at % shape[3];
        sum = step(sum + step(step(image.real(source) * y.weight) * x.weight));
      }
    }
    return is_float(dtype) ? sum : dtype == DType::uint8 ? std::trunc(step(sum + 0.5)) : std::round(sum);
  });
}

}  // namespace convmill::graph::reference
