#include "import/common/volumes.h"

#include <algorithm>

#include "import/common/composites.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill::importer {
namespace {

Shape volume_shape(const Builder& builder, ValueId value, std::string_view role) {
  Shape shape = builder.shape(value);
  if (shape.size() != 5) throw refusal("{} has the shape {}, but must have rank 5", role, to_string(shape));
  return shape;
}

ValueId as_images(Builder& builder, ValueId volume) {
  const Shape s = builder.shape(volume);
  return builder.reshape(volume, {s[0] * s[1], s[2], s[3], s[4]});
}

ValueId as_volumes(Builder& builder, ValueId images, int64_t batch) {
  const Shape s = builder.shape(images);
  return builder.reshape(images, {batch, s[0] / batch, s[1], s[2], s[3]});
}

/// Runs an operator on images down the depth, for which each slice is one row.
template <class Operation>
ValueId along_depth(Builder& builder, ValueId volume, const Operation& operation) {
  Shape s = builder.shape(volume);
  const ValueId result = operation(builder.reshape(volume, {s[0], s[1], s[2] * s[3], s[4]}));
  s[1] = builder.shape(result)[1];
  return builder.reshape(result, s);
}

ValueId unfolded(Builder& builder, ValueId volume, const graph::Unfold& unfold) {
  return unfold.taps == 1 && unfold.slide == graph::Slide{} ? as_images(builder, volume)
                                                            : builder.add_step(unfold, {volume});
}

/// Images in which each pixel is followed along its row by those under the window's other slices, and the slide that
/// then covers the same columns.
ValueId interleaved(Builder& builder, ValueId volume, int64_t taps, const graph::Slide& depth) {
  const ValueId images = unfolded(builder, volume, {taps, depth});
  const Shape s = builder.shape(images);
  return builder.reshape(images, {s[0], s[1], s[2] * taps, s[3] / taps});
}

graph::Slide over_interleaved(const graph::Slide& columns, int64_t taps) {
  check_slide(columns, taps);
  return {
      .stride = columns.stride * taps, .pad_before = columns.pad_before * taps, .pad_after = columns.pad_after * taps};
}

/// An average of integers must be rounded once, so it takes its whole window at once. Neighbouring outputs whose
/// windows have the same slices in the data make one pool.
ValueId integer_average(Builder& builder, graph::Pool2d flat, const graph::Pool2d& deep, ValueId volume) {
  if (flat.columns.dilation != 1 || deep.rows.dilation != 1)
    throw refusal("a 3-D average of integers cannot be dilated");
  const Shape s = builder.shape(volume);
  const graph::Slide& slide = deep.rows;
  const int64_t windows =
      floor_div(slide.pad_before + s[1] + slide.pad_after + deep.overhang[0] - deep.height, slide.stride) + 1;
  const int64_t before = deep.count_padding ? slide.pad_before : 0, after = deep.count_padding ? slide.pad_after : 0;
  volume = pad_axis(builder, volume, 1, before, after);
  const auto slices_of = [&](int64_t window) {
    const int64_t start = window * slide.stride - slide.pad_before + before;
    return std::pair{std::max<int64_t>(start, 0), std::min(start + deep.height, before + s[1] + after)};
  };
  std::vector<ValueId> parts;
  for (int64_t first = 0, last = 0; first < windows; first = ++last) {
    const auto [start, end] = slices_of(first);
    const int64_t taps = end - start;
    while (taps == deep.height && last + 1 < windows && slices_of(last + 1).second - slices_of(last + 1).first == taps)
      ++last;
    const ValueId own = slice_along(builder, volume, 1, start, slices_of(last).second - start);
    graph::Pool2d op = flat;
    op.columns = over_interleaved(flat.columns, taps);
    op.width *= taps;
    op.overhang[1] *= taps;
    parts.push_back(
        as_volumes(builder, builder.add(op, {interleaved(builder, own, taps, {.stride = slide.stride})}), s[0]));
  }
  if (parts.empty()) throw refusal("the window spans {} slices, but the data has {}", deep.height, s[1]);
  return concat(builder, parts, 1);
}

}  // namespace

/// The slices under a window lie side by side in each pixel. They count as channels or, so that a depthwise layer stays
/// one, as columns.
ValueId conv3d(Builder& builder, const Slides& slides, int64_t groups, ValueId volume, ValueId filter,
               std::optional<ValueId> bias, const std::optional<graph::Element>& element) {
  const Shape s = volume_shape(builder, volume, "the data"), f = volume_shape(builder, filter, "the kernel");
  if (groups < 1 || groups > s[4] || f[4] * groups != s[4])
    throw refusal("the data has {} channels, but the kernel takes {} in each of {} groups", s[4], f[4], groups);
  const bool as_columns = groups > 1 && slides[2].dilation == 1;
  std::vector<ValueId> inputs{
      as_columns ? interleaved(builder, volume, f[1], slides[0]) : unfolded(builder, volume, {f[1], slides[0], groups}),
      shuffle(builder, filter, f, {0, 2, 3, 1, 4}, as_columns ? std::vector{1, 1, 2, 1} : std::vector{1, 1, 1, 2})};
  if (bias) inputs.push_back(*bias);
  const graph::Conv2d conv{slides[1], as_columns ? over_interleaved(slides[2], f[1]) : slides[2], groups};
  return as_volumes(builder, builder.add(conv, inputs, element), s[0]);
}

/// The slices whose positions leave the same remainder by the stride are a plain convolution along the depth.
ValueId transposed_conv3d(Builder& builder, const Slides& slides, ValueId volume, ValueId filter,
                          std::optional<ValueId> bias, const Shape& extents,
                          const std::optional<graph::Element>& element) {
  const Shape s = volume_shape(builder, volume, "the data"), f = builder.shape(filter);
  const graph::Slide& slide = slides[0];
  check_slide({slide.stride, slide.dilation}, f[2]);
  check_shape("", extents, DType::int8);
  check_shape("", {slide.pad_before + max_tensor_bytes / 2}, DType::int8, 0);
  const int64_t phases = std::min(slide.stride, extents[0]), slices = ceil_div(extents[0], phases);
  std::vector<ValueId> parts;
  for (int64_t phase = 0; phase < phases; ++phase) {
    Positions taps, sources;  // For the phase's first slice: each tap, from the last, and the slice that it meets.
    builder.budget().spend(f[2]);
    for (int64_t tap = f[2] - 1; tap >= 0; --tap) {
      const int64_t offset = phase + slide.pad_before - tap * slide.dilation;
      if (offset % slide.stride != 0) continue;
      taps.push_back(tap);
      sources.push_back(offset / slide.stride);
    }
    if (taps.empty()) {  // It is the bias alone, which any tap gives of padding.
      taps = {0};
      sources = {s[1]};
    }
    const int64_t start = sources.front(), end = sources.back() + slices;
    const int64_t first = std::clamp<int64_t>(start, 0, s[1]), kept = std::clamp<int64_t>(end, 0, s[1]) - first;
    graph::Slide window{.dilation = taps.size() > 1 ? sources[1] - sources[0] : 1};
    ValueId data = 0;
    if (kept > 0) {
      data = slice_along(builder, volume, 1, first, kept);
      window.pad_before = first - start;
      window.pad_after = end - first - kept;
    } else {
      data = slice_along(builder, pad_axis(builder, slice_along(builder, volume, 1, 0, 1), 1, 0, end - start), 1, 1,
                         end - start);
    }
    const ValueId own = take(builder, filter, {{2, taps}});
    const ValueId slices = unfolded(builder, data, {std::ssize(taps), window, f[0]});
    const ValueId images =
        transposed_conv(builder, {slides[1], slides[2]}, slices,
                        shuffle(builder, own, builder.shape(own), {0, 1, 3, 4, 2, 5}, {1, 1, 1, 1, 2}), bias,
                        extents[1], extents[2], element);
    parts.push_back(images);
  }
  const ValueId whole =
      builder.reshape(concat(builder, parts, 1), {s[0], slices * phases, extents[1], extents[2], f[0] * f[1]});
  return slice_along(builder, whole, 1, 0, extents[0]);
}

/// A pool over each slice, and then one down the depth.
ValueId pool3d(Builder& builder, const Pool3d& pool, ValueId volume) {
  const Shape s = volume_shape(builder, volume, "the data");
  graph::Pool2d flat{pool.kind, pool.taps[1], pool.taps[2], pool.slides[1], pool.slides[2], pool.count_padding};
  graph::Pool2d deep{pool.kind, pool.taps[0], 1, pool.slides[0], {}, pool.count_padding};
  for (size_t k = 0; k < 3; ++k) check_slide(pool.slides[k], pool.taps[k]);
  if (pool.ceil_mode) {
    flat = in_ceil_mode(flat, {1, s[2], s[3], 1}, *pool.ceil_mode);
    deep = in_ceil_mode(deep, {1, s[1], 1, 1}, *pool.ceil_mode);
  }
  if (pool.kind == graph::Pool2d::Kind::average && !is_float(builder.dtype(volume)))
    return integer_average(builder, flat, deep, volume);
  const ValueId slices = as_volumes(builder, builder.add(flat, {as_images(builder, volume)}), s[0]);
  return along_depth(builder, slices, [&](ValueId rows) { return builder.add_step(deep, {rows}); });
}

ValueId trilinear(Builder& builder, ValueId volume, const std::vector<Resizing>& axes, std::string_view coordinates) {
  const int64_t batch = volume_shape(builder, volume, "the data")[0];
  if (axes[0].changes()) {
    volume = along_depth(builder, volume, [&](ValueId rows) {
      const int64_t pixels = builder.shape(rows)[2];
      return bilinear(builder, rows, axes[0], {pixels, pixels}, coordinates);
    });
  }
  return as_volumes(builder, bilinear(builder, as_images(builder, volume), axes[1], axes[2], coordinates), batch);
}

}  // namespace convmill::importer
