#include <algorithm>
#include <cmath>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/window.h"

namespace convmill::ir {
namespace {

/// A scale of which each value is a multiple that fits a signed number of so many bits, rounded to float32.
std::optional<float> common_scale(const std::vector<float>& values, int bits) {
  const auto limit = static_cast<float>(1 << (bits - 1));
  const float largest = std::abs(std::ranges::max(values, {}, [](float value) { return std::abs(value); }));
  if (largest == 0) return 1;
  const auto fits = [&](float scale) {
    return std::isnormal(scale) && std::ranges::all_of(values, [&](float value) {
             const float steps = std::round(value / scale);
             return steps >= -limit && steps < limit && steps * scale == value;
           });
  };
  for (int steps = 1 << (bits - 1); steps > 0; --steps) {
    const float near = largest / static_cast<float>(steps);
    for (const float scale : {near, std::nextafter(near, 0.0F), std::nextafter(near, INFINITY)})
      if (fits(scale)) return scale;
  }
  return {};
}

/// Sets a scale for each group, if all have one.
bool find_scales(const std::vector<std::vector<float>>& groups, int bits, Array& scales) {
  for (int64_t group = 0; group < std::ssize(groups); ++group) {
    const std::optional<float> scale = common_scale(groups[group], bits);
    if (!scale) return false;
    scales.set_real(group, *scale);
  }
  return true;
}

/// Numbers from -8 to 7, plus 8. A byte has those of two neighbouring rows, so that a row still fills a vector.
Array in_nibbles(const Array& numbers) {
  const int64_t columns = numbers.shape().back(), size = numbers.size();
  Array bytes{DType::uint8, {ceil_div(size / columns, 2), columns}};
  for (int64_t at = 0; at < size; ++at) {
    const int64_t row = at / columns, to = row / 2 * columns + at % columns;
    bytes.set_integer(to, bytes.integer(to) + ((numbers.integer(at) + 8) << row % 2 * 4));
  }
  return bytes;
}

Expr nibble_at(const Buffer& bytes, const Shape& shape, const std::vector<Expr>& indices) {
  Expr row = 0;
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) row = row * shape[axis] + indices[axis];
  const Expr rest = apply(Op::shift_right, {cast(DType::int32, load({bytes, {row / 2, indices.back()}})), row % 2 * 4});
  return apply(Op::shift_right, {rest, 4}) * -16 + rest - 8;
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
  const bool are_nibbles = size > 4 * scales.size() && find_scales(groups, 4, scales);
  const bool are_bytes = are_nibbles || (size > 4 * scales.size() && find_scales(groups, 8, scales));
  if (!are_bytes && !are_halves) return *this;

  Array narrow{are_bytes ? DType::int8 : DType::float16, old->shape};
  for (int64_t at = 0; at < size; ++at)
    narrow.set_real(at, are_bytes ? std::round(values.real(at) / scales.real(group_of(at))) : values.real(at));
  const Buffer stored = make_constant(buffer, are_nibbles ? in_nibbles(narrow) : narrow),
               factors = are_bytes ? add_constant("scales", scales) : nullptr;
  std::ranges::replace(kernel_.parameters, old, stored);
  const auto is_load = [](const Expr& expr) { return expr.as<Load>() != nullptr; };
  kernel_.body = map_operands(std::move(kernel_.body), buffer, is_load, [&](const Expr& read) {
    const std::vector<Expr>& indices = read.as<Load>()->ref.indices;
    if (!are_bytes) return cast(DType::float32, load({stored, indices}));
    Ref scale{factors};
    for (const size_t axis : scaled_axes) scale.indices.push_back(indices[axis]);
    return cast(DType::float32, are_nibbles ? nibble_at(stored, old->shape, indices) : load({stored, indices})) *
           load(scale);
  });
  return *this;
}

}  // namespace convmill::ir
