#include "import/common/resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "import/common/composites.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill::importer {
namespace {

double rounded(double place, std::string_view mode) {
  if (mode == "round_prefer_floor") return std::ceil(place - 0.5);
  if (mode == "round_prefer_ceil") return std::floor(place + 0.5);
  if (mode == "round") return std::round(place);
  if (mode == "floor") return std::floor(place);
  if (mode == "ceil") return std::ceil(place);
  throw refusal("there is no nearest_mode {}", quote(mode));
}

double kernel_weight(const ResizeKernel& kernel, double d) {
  if (!kernel.slope) return std::max(1 - d, 0.0);
  const double a = *kernel.slope;
  return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

}  // namespace

/// Each quotient of whole numbers is rounded once, so a place that lies on or midway between pixels is exactly there.
double Resizing::place(int64_t output, std::string_view coordinates) const {
  const auto k = static_cast<double>(output), from = static_cast<double>(extent), to = static_cast<double>(outputs);
  const auto scaled = [&](double distance) {
    return scale ? static_cast<float>(distance) / *scale : distance * from / to;
  };
  const double centred = scaled(k + 0.5) - 0.5;
  if (coordinates == "half_pixel") return centred;
  if (coordinates == "pytorch_half_pixel") return outputs > 1 ? centred : 0;
  if (coordinates == "half_pixel_symmetric") return (from - scaled(to)) / 2 + centred;
  if (coordinates == "tf_half_pixel_for_nn") return scaled(k + 0.5);
  if (coordinates == "align_corners") return outputs > 1 ? k * (from - 1) / (to - 1) : 0;
  if (coordinates == "asymmetric") return scaled(k);
  if (coordinates != "tf_crop_and_resize")
    throw refusal("the coordinate_transformation_mode {} is not supported", quote(coordinates));
  return outputs > 1 ? (start * (to - 1 - k) + end * k) * (from - 1) / (to - 1) : (start + end) * (from - 1) / 2;
}

int64_t nearest_pixel(double place, int64_t extent, std::string_view rounding) {
  return std::llround(std::clamp(rounded(place, rounding), 0.0, static_cast<double>(extent - 1)));
}

Positions nearest_positions(Builder& builder, const Resizing& along, std::string_view coordinates,
                            std::string_view rounding) {
  return positions_of(builder, along.outputs,
                      [&](int64_t k) { return nearest_pixel(along.place(k, coordinates), along.extent, rounding); });
}

ValueId bilinear(Builder& builder, ValueId image, const Resizing& rows, const Resizing& columns,
                 std::string_view coordinates) {
  const auto places = [&](const Resizing& along) {
    builder.budget().spend(along.outputs * size_of(DType::float32));
    std::vector<float> result(along.outputs);
    for (int64_t k = 0; k < along.outputs; ++k)
      result[k] =
          static_cast<float>(std::clamp(along.place(k, coordinates), 0.0, static_cast<double>(along.extent - 1)));
    return result;
  };
  return builder.add(graph::Bilinear{places(rows), places(columns)}, {image});
}

ValueId interpolate_along(Builder& builder, ValueId data, int axis, const Resizing& along, std::string_view coordinates,
                          const ResizeKernel& kernel) {
  if (!is_float(builder.dtype(data)))
    throw refusal("this interpolation takes floats, not {}", name_of(builder.dtype(data)));
  if (!along.changes()) return data;
  const double scale =
      along.scale ? *along.scale : static_cast<double>(along.outputs) / static_cast<double>(along.extent);
  const double width = kernel.antialiases ? std::clamp(1 / scale, 1.0, static_cast<double>(along.extent)) : 1;
  const auto reach = static_cast<int64_t>(std::ceil((kernel.slope ? 2 : 1) * width)), taps = 2 * reach;
  Array weights = builder.budget().allocate(DType::float32, {taps, along.outputs});
  Positions pixels = positions_of(builder, weights.size(), std::identity{});
  for (int64_t k = 0; k < along.outputs; ++k) {
    const double place = std::clamp(along.place(k, coordinates), -1.0, static_cast<double>(along.extent));
    std::vector<double> own(taps);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t pixel = std::llround(std::floor(place)) - reach + 1 + tap;
      if (!kernel.excludes_outside || (pixel >= 0 && pixel < along.extent))
        own[tap] = kernel_weight(kernel, std::abs(static_cast<double>(pixel) - place) / width);
      // A weight of zero would spread a NaN from a pixel that has no part in the result.
      pixels[tap * along.outputs + k] =
          std::clamp<int64_t>(own[tap] != 0 ? pixel : std::llround(place), 0, along.extent - 1);
    }
    const double sum = std::accumulate(own.begin(), own.end(), 0.0);
    for (int64_t tap = 0; tap < taps; ++tap) weights.set_real(tap * along.outputs + k, own[tap] / sum);
  }

  const ValueId factors = cast(builder, builder.add_constant(weights), builder.dtype(data));
  const auto terms = [&](int64_t first, int64_t count) {
    const auto start = pixels.begin() + first * along.outputs;
    const ValueId own = builder.reshape(slice_along(builder, factors, 0, first, count), {count * along.outputs});
    const ValueId picked = take(builder, data, {{axis, {start, start + count * along.outputs}}});
    return binary_step(builder, graph::Binary::Kind::multiply, picked,
                       aligned_at(builder, own, axis, builder.rank(data)));
  };
  if (constexpr int64_t most_apart = 4; taps <= most_apart) {
    ValueId sum = terms(0, 1);
    for (int64_t tap = 1; tap < taps; ++tap) sum = binary_step(builder, graph::Binary::Kind::add, sum, terms(tap, 1));
    return sum;
  }
  Shape shape = builder.shape(data);
  shape[axis] = along.outputs;
  const Shape around = flattened(shape, axis);
  const ValueId by_tap = builder.reshape(terms(0, taps), {around[0], taps, around[1]});
  return builder.reshape(reduce(builder, graph::Reduction::Kind::sum, by_tap, {1}, true), shape);
}

}  // namespace convmill::importer
