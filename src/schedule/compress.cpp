#include <algorithm>
#include <cmath>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/window.h"

namespace convmill::ir {
namespace {

/// A scale of which each value is a multiple from -128 to 127, rounded to float32.
std::optional<float> common_scale(const std::vector<float>& values) {
  const float largest = std::abs(std::ranges::max(values, {}, [](float value) { return std::abs(value); }));
  if (largest == 0) return 1;
  const auto fits = [&](float scale) {
    return std::isnormal(scale) && std::ranges::all_of(values, [&](float value) {
             const float steps = std::round(value / scale);
             return steps >= INT8_MIN && steps <= INT8_MAX && steps * scale == value;
           });
  };
  for (int steps = -INT8_MIN; steps > 0; --steps) {
    const float near = largest / static_cast<float>(steps);
    for (const float scale : {near, std::nextafter(near, 0.0F), std::nextafter(near, INFINITY)})
      if (fits(scale)) return scale;
  }
  return {};
}

}  // namespace

Schedule& Schedule::compress(const std::string& buffer, const std::vector<size_t>& scaled_axes) {
  const Applying applying{*this, "compress", buffer};
  const Buffer old = this->buffer(buffer);
  if (!old->data || old->dtype != DType::float32 || padding_of(kernel_.body, buffer))
    throw ScheduleError{"compress", "{} is not a constant of float32 without padding", buffer};
  const Array& values = *old->data;
  const Shape strides = strides_of(old->shape);
  Shape scales_shape;
  for (const size_t axis : scaled_axes) scales_shape.push_back(old->shape[axis]);
  const auto group_of = [&](int64_t at) {
    int64_t group = 0;
    for (const size_t axis : scaled_axes) group = group * old->shape[axis] + at / strides[axis] % old->shape[axis];
    return group;
  };
  const int64_t size = values.size();
  std::vector<std::vector<float>> groups(element_count(scales_shape));
  bool are_halves = true;
  for (int64_t at = 0; at < size; ++at) {
    groups[group_of(at)].push_back(static_cast<float>(values.real(at)));
    are_halves = are_halves && round_to(DType::float16, values.real(at)) == values.real(at);
  }
  Array scales{DType::float32, scales_shape};
  // With the scales, bytes must come to less than halves would.
  bool are_bytes = size > 4 * scales.size();
  for (int64_t group = 0; group < std::ssize(groups) && are_bytes; ++group) {
    const std::optional<float> scale = common_scale(groups[group]);
    scales.set_real(group, scale.value_or(0));
    are_bytes = scale.has_value();
  }
  if (!are_bytes && !are_halves) return *this;

  Array narrow{are_bytes ? DType::int8 : DType::float16, old->shape};
  for (int64_t at = 0; at < size; ++at)
    narrow.set_real(at, are_bytes ? std::round(values.real(at) / scales.real(group_of(at))) : values.real(at));
  const Buffer stored = make_constant(buffer, narrow), factors = are_bytes ? add_constant("scales", scales) : nullptr;
  std::ranges::replace(kernel_.parameters, old, stored);
  const auto is_load = [](const Expr& expr) { return expr.as<Load>() != nullptr; };
  kernel_.body = map_operands(std::move(kernel_.body), buffer, is_load, [&](const Expr& read) {
    const std::vector<Expr>& indices = read.as<Load>()->ref.indices;
    if (!are_bytes) return cast(DType::float32, load({stored, indices}));
    Ref scale{factors};
    for (const size_t axis : scaled_axes) scale.indices.push_back(indices[axis]);
    return cast(DType::float32, load({stored, indices})) * load(scale);
  });
  return *this;
}

}  // namespace convmill::ir
