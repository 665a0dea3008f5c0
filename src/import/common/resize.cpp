#include "import/common/resize.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "import/common/composites.h"
#include "import/common/refusal.h"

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

/// The weights of the four pixels from one before `place` to two after it.
std::array<double, 4> cubic_weights(double place, int64_t extent, const Cubic& kernel) {
  std::array<double, 4> weights{};
  double sum = 0;
  for (int tap = 0; tap < 4; ++tap) {
    const double pixel = std::floor(place) - 1 + tap, d = std::abs(pixel - place), a = kernel.slope;
    if (kernel.excludes_outside && (pixel < 0 || pixel >= static_cast<double>(extent))) continue;
    sum += weights.at(tap) = d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (d - 1) * (d - 2) * (d - 2);
  }
  for (double& weight : weights) weight /= sum;
  return weights;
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

ValueId cubic_along(Builder& builder, ValueId data, int axis, const Resizing& along, std::string_view coordinates,
                    const Cubic& kernel) {
  if (!is_float(builder.dtype(data)))
    throw refusal("cubic interpolation takes floats, not {}", name_of(builder.dtype(data)));
  if (!along.changes()) return data;
  const auto term = [&](int tap) {
    Array weights = builder.budget().allocate(builder.dtype(data), {along.outputs});
    const Positions pixels = positions_of(builder, along.outputs, [&](int64_t k) {
      const double place = std::clamp(along.place(k, coordinates), -1.0, static_cast<double>(along.extent));
      weights.set_real(k, cubic_weights(place, along.extent, kernel).at(tap));
      return std::clamp<int64_t>(std::llround(std::floor(place)) - 1 + tap, 0, along.extent - 1);
    });
    const ValueId picked = take(builder, data, {{axis, pixels}});
    return binary_step(builder, graph::Binary::Kind::multiply, picked,
                       aligned_at(builder, builder.add_constant(weights), axis, builder.rank(data)));
  };
  ValueId sum = term(0);
  for (const int tap : {1, 2, 3}) sum = binary_step(builder, graph::Binary::Kind::add, sum, term(tap));
  return sum;
}

}  // namespace convmill::importer
