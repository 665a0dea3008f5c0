#include "import/common/windows.h"

#include <algorithm>

#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill::importer {
namespace {

void check_range(std::string_view what, int64_t value, int64_t least) {
  if (value < least || value > max_tensor_bytes)
    throw refusal("the {} is {}, but must be from {} to {}", what, value, least, max_tensor_bytes);
}

int64_t overhang(const graph::Slide& slide, int64_t extent, int64_t taps, EmptyWindow empty) {
  check_slide(slide, taps);
  const int64_t room = slide.pad_before + extent + slide.pad_after - slide.span(taps);
  const int64_t last_start = round_up(room, slide.stride);
  if (last_start < 0 || (empty == EmptyWindow::drop && last_start >= slide.pad_before + extent)) return 0;
  return last_start - room;
}

/// One axis of a transposed convolution. The outputs whose positions leave the same remainder by the stride are a plain
/// convolution with every stride-th tap, reversed.
struct Phases {
  Phases(Builder& builder, const graph::Slide& forward, int64_t extent, int64_t size, int64_t outputs)
      : count{forward.stride} {
    check_slide({forward.stride, forward.dilation}, size);
    check_range("padding", forward.pad_before, -max_tensor_bytes);
    check_range("output's size", outputs, 1);
    taps = ceil_div(forward.span(size), count);
    sources = positions_of(builder, count * taps, [&](int64_t k) {
      const int64_t offset = (taps - 1 - k % taps) * count + k / taps;
      return offset % forward.dilation == 0 ? std::min(offset / forward.dilation, size) : size;
    });
    const int64_t first = std::min(floor_div(forward.pad_before, count), taps - 1);
    slide.pad_before = taps - 1 - first;
    slide.pad_after = std::max<int64_t>(ceil_div(forward.pad_before + outputs, count) - extent, 0);
    kept = positions_of(builder, outputs, [&](int64_t k) { return k + forward.pad_before - first * count; });
  }

  int64_t count, taps = 0;
  /// For each phase and tap, the tap of the filter; one past the last stands for zero.
  Positions sources;
  graph::Slide slide;
  /// The wanted outputs, among those of all phases interleaved.
  Positions kept;
};

}  // namespace

void check_slide(const graph::Slide& slide, int64_t taps) {
  check_range("window's size", taps, 1);
  check_range("stride", slide.stride, 1);
  check_range("dilation", slide.dilation, 1);
  check_range("padding", slide.pad_before, 0);
  check_range("padding", slide.pad_after, 0);
}

std::array<graph::Slide, 2> slides_from(const std::vector<int64_t>& strides, const std::vector<int64_t>& dilations,
                                        const std::vector<int64_t>& pads) {
  const auto along = [&](size_t k) {
    return graph::Slide{strides[k], dilations[k], pads[k], pads[strides.size() + k]};
  };
  return {strides.size() == 2 ? along(0) : graph::Slide{}, along(strides.size() - 1)};
}

graph::Pool2d pool_from(graph::Pool2d::Kind kind, const Shape& taps, const std::array<graph::Slide, 2>& slides) {
  return {kind, taps.size() == 2 ? taps[0] : 1, taps.back(), slides[0], slides[1]};
}

graph::Slide pad_same(graph::Slide slide, int64_t extent, int64_t taps, OddPadding odd) {
  check_slide(slide, taps);
  const int64_t last_start = (ceil_div(extent, slide.stride) - 1) * slide.stride;
  const int64_t total = std::max<int64_t>(last_start + slide.span(taps) - extent, 0);
  slide.pad_before = odd == OddPadding::after ? total / 2 : ceil_div(total, 2);
  slide.pad_after = total - slide.pad_before;
  return slide;
}

graph::Pool2d in_ceil_mode(graph::Pool2d pool, const Shape& image, EmptyWindow empty) {
  pool.overhang = {overhang(pool.rows, image[1], pool.height, empty),
                   overhang(pool.columns, image[2], pool.width, empty)};
  return pool;
}

std::vector<int> axes_between(std::string_view from, std::string_view to) {
  const auto once_in_each = [&](char c) { return std::ranges::count(from, c) == 1 && std::ranges::count(to, c) == 1; };
  if (from.size() != to.size() || !std::ranges::all_of(to, once_in_each))
    throw refusal("the layout {} is not a reordering of {}", quote(from), quote(to));
  std::vector<int> axes(to.size());
  std::ranges::transform(to, axes.begin(), [&](char c) { return static_cast<int>(from.find(c)); });
  return axes;
}

ValueId to_nhwc(Builder& builder, ValueId value, std::string_view layout) {
  const bool one_row = layout.size() == 3;
  const std::vector<int> axes = axes_between(layout, one_row ? "NWC" : "NHWC");
  if (builder.rank(value) != std::ssize(axes))
    throw refusal("the data has the shape {}, but must be {}", to_string(builder.shape(value)), layout);
  const ValueId image = builder.transpose(value, axes);
  return one_row ? builder.reshape(image, unsqueezed(builder.shape(image), {1})) : image;
}

ValueId from_nhwc(Builder& builder, ValueId image, std::string_view layout) {
  if (layout.size() != 3) return builder.transpose(image, axes_between("NHWC", layout));
  return builder.transpose(builder.reshape(image, squeezed(builder.shape(image), {1})), axes_between("NWC", layout));
}

ValueId in_groups(Builder& builder, ValueId filter, int64_t groups) {
  const Shape f = builder.shape(filter);
  if (groups < 1 || f[0] % groups != 0) throw refusal("{} channels do not divide into {} groups", f[0], groups);
  return builder.transpose(builder.reshape(filter, {groups, f[0] / groups, f[1], f[2], f[3]}), {0, 2, 3, 4, 1});
}

ValueId transposed_conv(Builder& builder, graph::Conv2d conv, ValueId image, ValueId filter,
                        std::optional<ValueId> bias, int64_t rows, int64_t columns,
                        const std::optional<graph::Element>& element) {
  const Shape data = builder.shape(image), f = builder.shape(filter);
  const int64_t groups = f[0], outputs = f[1];
  if (f[4] * groups != data[3])
    throw refusal("the data has {} channels, but the kernel takes {}", data[3], f[4] * groups);
  const Phases y{builder, conv.rows, data[1], f[2], rows}, x{builder, conv.columns, data[2], f[3], columns};
  const Shape parts{groups, outputs, y.count, y.taps, x.count, x.taps, f[4]};
  check_shape("", parts, builder.dtype(filter));
  builder.budget().spend(element_count(parts) * size_of(builder.dtype(filter)));
  filter = builder.add_step(graph::Pad{Shape(5), {0, 0, 1, 1, 0}}, {filter});
  filter = shuffle(builder, take(builder, filter, {{2, y.sources}, {3, x.sources}}), parts, {0, 2, 4, 1, 3, 5, 6},
                   {4, 1, 1, 1});

  std::vector<ValueId> inputs{image, filter};
  if (bias) {
    const ValueId repeated = expand(builder, builder.reshape(*bias, {groups, 1, outputs}), {y.count * x.count, 1});
    inputs.push_back(builder.reshape(repeated, {builder.shape(filter)[0]}));
  }
  conv = {y.slide, x.slide, groups, graph::ohwi, conv.rounds_scale_product};
  const ValueId phases = builder.add(conv, inputs, element);
  const Shape s = builder.shape(phases);
  const ValueId whole = shuffle(builder, phases, {s[0], s[1], s[2], groups, y.count, x.count, outputs},
                                {0, 1, 4, 2, 5, 3, 6}, {1, 2, 2, 2});
  return take(builder, whole, {{1, y.kept}, {2, x.kept}});
}

}  // namespace convmill::importer
