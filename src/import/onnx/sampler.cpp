#include "import/onnx/sampler.h"

#include <algorithm>
#include <utility>

#include "import/common/composites.h"
#include "import/common/functions.h"
#include "import/common/movement.h"
#include "import/common/shapes.h"

namespace convmill::importer::onnx {
namespace {

/// How many pixels of zeros the data needs on each side.
int64_t margin_of(const Sampler& sampler) { return sampler.border == "zeros" ? 1 : 0; }

/// Where a whole coordinate, which may lie outside the data, is found in the data with its margin.
ValueId position_within(const Sampler& sampler, ValueId pixel, double size) {
  using enum graph::Binary::Kind;
  Builder& builder = sampler.builder;
  if (sampler.border == "reflection" && size > 1) {
    const double period = sampler.is_aligned ? 2 * size - 2 : 2 * size;
    const ValueId turns =
        builder.add_step(graph::Unary{graph::Unary::Kind::floor}, {scalar_step(builder, divide, pixel, period)});
    const ValueId phase = binary_step(builder, add, affine(builder, turns, -period, 0), pixel);
    pixel = binary_step(builder, minimum, affine(builder, phase, -1, sampler.is_aligned ? period : period - 1), phase);
  }
  const auto margin = static_cast<double>(margin_of(sampler));
  const graph::Clamp inside{.low = 0, .high = static_cast<float>(size - 1 + 2 * margin)};
  return cast(builder, builder.add_step(inside, {affine(builder, pixel, 1, margin)}), DType::int32);
}

}  // namespace

std::vector<GridTap> Sampler::taps(ValueId coordinates, int64_t extent) const {
  using enum graph::Binary::Kind;
  const auto line = [&](ValueId value, double slope, double start) { return affine(builder, value, slope, start); };
  const auto times = [&](ValueId a, ValueId b) { return binary_step(builder, multiply, a, b); };
  const ValueId whole = builder.add_step(
      graph::Unary{mode == "nearest" ? graph::Unary::Kind::round : graph::Unary::Kind::floor}, {coordinates});
  const auto at = [&](double offset) {
    return position_within(*this, line(whole, 1, offset), static_cast<double>(extent));
  };
  if (mode == "nearest") return {{at(0)}};
  const ValueId t = binary_step(builder, subtract, coordinates, whole);
  if (mode.ends_with("linear")) return {{at(0), line(t, -1, 1)}, {at(1), t}};
  // Keys's cubic with a slope of -3/4, within one pixel and beyond.
  const auto near = [&](ValueId d) { return line(times(times(line(d, 1.25, -2.25), d), d), 1, 1); };
  const auto far = [&](ValueId d) { return line(times(line(times(line(d, -0.75, 3.75), d), 1, -6), d), 1, 3); };
  return {{at(-1), far(line(t, 1, 1))}, {at(0), near(t)}, {at(1), near(line(t, -1, 1))}, {at(2), far(line(t, -1, 2))}};
}

ValueId Sampler::sample(ValueId data, const std::vector<std::vector<GridTap>>& by_axis) const {
  using enum graph::Binary::Kind;
  std::vector<int64_t> margins(2 * (by_axis.size() + 2));
  std::fill(margins.begin() + 2, margins.end() - 2, margin_of(*this));
  data = pad(builder, data, margins, 0);
  const Shape shape = builder.shape(data);
  const auto times = [&](std::optional<ValueId> a, std::optional<ValueId> b) {
    return a && b ? std::optional{binary_step(builder, multiply, *a, *b)} : a ? a : b;
  };
  std::vector<GridTap> corners = by_axis[0];
  for (size_t k = 1; k < by_axis.size(); ++k) {
    for (const GridTap& outer : std::exchange(corners, {})) {
      const ValueId start = number_step(builder, multiply, outer.position, static_cast<double>(shape[1 + k]));
      for (const GridTap& inner : by_axis[k])
        corners.push_back({binary_step(builder, add, start, inner.position), times(outer.weight, inner.weight)});
    }
  }
  const ValueId pixels = builder.reshape(data, infer_extent(shape, {shape[0], -1, shape.back()}));
  const auto term = [&](const GridTap& corner) {
    const ValueId positions = builder.reshape(corner.position, squeezed(builder.shape(corner.position), {-1}));
    const ValueId values = take_indices(builder, pixels, positions, 1, Indexing::unchecked, 1);
    return corner.weight ? binary_step(builder, multiply, values, *corner.weight) : values;
  };
  ValueId sum = term(corners[0]);
  for (size_t k = 1; k < corners.size(); ++k) sum = binary_step(builder, add, term(corners[k]), sum);
  return sum;
}

}  // namespace convmill::importer::onnx
