#include "import/onnx/windows.h"

#include <algorithm>
#include <array>

#include "import/common/arithmetic.h"
#include "import/common/composites.h"
#include "import/common/indexing.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "import/common/volumes.h"
#include "import/common/windows.h"
#include "support/lists.h"

namespace convmill::importer::onnx {
namespace {

using PoolKind = graph::Pool2d::Kind;

/// Only ONNX Runtime's own operators can have their channels last.
std::string_view layout_of(Node& node) {
  const int rank = node.rank(node.input(0));
  if (rank < 3 || rank > 5)
    throw refusal("the data has rank {}, but only 1-D, 2-D and 3-D windows are supported", rank);
  if (node.attributes.flag("channels_last")) return rank == 3 ? "NWC" : rank == 4 ? "NHWC" : "NDHWC";
  return rank == 3 ? "NCW" : rank == 4 ? "NCHW" : "NCDHW";
}

/// The flat position of each maximum in the NCHW data or, by `storage_order`, with its spatial axes reversed.
ValueId pooling_indices(Node& node, const Shape& taps, const Slides& slides, ValueId pooled) {
  using enum graph::Binary::Kind;
  const Shape shape = node.shape(node.input(0));
  const int rank = node.rank(pooled);
  const ValueId data = move_axis(node, node.input(0), 1, -1);
  Shape result = node.shape(pooled);
  std::rotate(result.begin() + 1, result.begin() + 2, result.end());
  const Values places = places_of_maxima(node, data, taps, slides, result);
  const auto extended = [&](ValueId index, int64_t extent, ValueId place) {
    return binary_step(node, add, number_step(node, multiply, index, static_cast<double>(extent)), place);
  };
  const ValueId images = counting(node, DType::int32, shape[0], 0, rank);
  ValueId index = extended(images, shape[1], counting(node, DType::int32, shape[1], rank - 1, rank));
  for (size_t k = 0; k < taps.size(); ++k) {
    const size_t axis = node.attributes.flag("storage_order") ? taps.size() - 1 - k : k;
    index = extended(index, shape[2 + axis], places[axis]);
  }
  return move_axis(node, cast(node, index, DType::int64), -1, 1);
}

ValueId pool(Node& node, PoolKind kind) {
  const std::string_view layout = layout_of(node);
  const Shape taps = node.attributes.integers("kernel_shape", layout.size() - 2);
  const Slides slides = slides_of(node, taps);
  const bool count_padding = node.attributes.flag("count_include_pad"), rounds_up = node.attributes.flag("ceil_mode");
  ValueId image = to_nhwc(node, node.input(0), layout);
  if (taps.size() == 3) {
    image = pool3d(
        node, {kind, taps, slides, count_padding, rounds_up ? std::optional{EmptyWindow::drop} : std::nullopt}, image);
  } else {
    graph::Pool2d op = pool_from(kind, taps, slides);
    op.count_padding = count_padding;
    image = node.add(rounds_up ? in_ceil_mode(op, node.shape(image), EmptyWindow::drop) : op, {image});
  }
  const ValueId pooled = from_nhwc(node, image, layout);
  if (kind == PoolKind::max && node.output_count > 1 && layout[1] == 'C')
    node.further_results = {pooling_indices(node, taps, slides, pooled)};
  return pooled;
}

ValueId pool_whole(Node& node, PoolKind kind) {
  const std::string_view layout = layout_of(node);
  return from_nhwc(node, global_pool(node, kind, to_nhwc(node, node.input(0), layout)), layout);
}

ValueId filter_of(Node& node) {
  const Shape filter = node.shape(node.input(1));
  return node.reshape(node.input(1), filter.size() > 3 ? filter : unsqueezed(filter, {2}));
}

}  // namespace

Shape taps_of(Node& node) {
  const Shape filter = node.shape(node.input(1));
  if (filter.size() != layout_of(node).size())
    throw refusal("the filter has rank {}, but the data has rank {}", filter.size(), layout_of(node).size());
  Shape taps(filter.begin() + 2, filter.end());
  if (const Shape stated = node.attributes.integers("kernel_shape"); !stated.empty() && stated != taps)
    throw refusal("kernel_shape is {}, but the filter has the shape {}", to_string(stated), to_string(filter));
  return taps;
}

Slides slides_of(Node& node, const Shape& taps) {
  const size_t count = taps.size();
  const std::string mode = node.attributes.text("auto_pad", "NOTSET");
  const bool stated = mode == "NOTSET" || mode.empty();
  if (!stated) node.attributes.ignore("pads");  // Exporters leave it beside auto_pad, which wins.
  Slides slides =
      slides_from(node.attributes.integers("strides", count, 1), node.attributes.integers("dilations", count, 1),
                  stated ? node.attributes.integers("pads", 2 * count, 0) : std::vector<int64_t>(2 * count));
  if (stated || mode == "VALID") return slides;
  if (mode != "SAME_UPPER" && mode != "SAME_LOWER")
    throw refusal("auto_pad is {}, but must be NOTSET, SAME_UPPER, SAME_LOWER or VALID", quote(mode));
  const Shape data = node.shape(node.input(0));
  for (size_t k = 0; k < count; ++k) {
    graph::Slide& slide = slides[k];
    slide = pad_same(slide, data[layout_of(node).find('W') + 1 - count + k], taps[k],
                     mode == "SAME_UPPER" ? OddPadding::after : OddPadding::before);
  }
  return slides;
}

ValueId convolve(Node& node, ValueId data, const Slides& slides, const std::optional<graph::Element>& element) {
  const std::string_view layout = layout_of(node);
  const int64_t groups = node.attributes.integer("group", 1);
  const ValueId image = to_nhwc(node, data, layout);
  const std::optional<ValueId> bias = node.optional_input(2);
  if (slides.size() == 3) {
    const ValueId filter = move_axis(node, node.input(1), 1, -1);
    return from_nhwc(node, conv3d(node, slides, groups, image, filter, bias, element), layout);
  }
  const auto [rows, columns] = on_plane(slides);
  Values inputs{image, filter_of(node)};
  if (bias) inputs.push_back(*bias);
  const graph::Conv2d conv{.rows = rows, .columns = columns, .groups = groups, .filter_layout = graph::oihw};
  return from_nhwc(node, node.add(conv, inputs, element), layout);
}

ValueId conv_to(Node& node, const std::optional<graph::Element>& element) {
  return convolve(node, node.input(0), slides_of(node, taps_of(node)), element);
}

ValueId conv(Node& node) { return conv_to(node, std::nullopt); }

/// A stated or automatic output shape sets the padding; it is never negative, so extra outputs come at the end.
ValueId conv_transpose(Node& node) {
  const std::string_view layout = layout_of(node);
  const Shape taps = taps_of(node), extras = node.attributes.integers("output_padding", taps.size(), 0);
  const Shape stated = node.attributes.integers("output_shape");
  const std::string mode = node.attributes.text("auto_pad", "NOTSET");
  const ValueId image = to_nhwc(node, node.input(0), layout), filter = filter_of(node);
  Slides slides = slides_of(node, taps);
  Shape outputs(taps.size());
  for (size_t k = 0; k < taps.size(); ++k) {
    graph::Slide& slide = slides[k];
    check_slide(slide, taps[k]);
    check_shape("", {extras[k]}, DType::int8, 0);
    const int64_t extent = node.shape(image)[taps.size() == 1 ? 2 : 1 + k],
                  whole = (extent - 1) * slide.stride + slide.span(taps[k]) + extras[k];
    outputs[k] = whole - slide.pad_before - slide.pad_after;
    if (stated.size() < taps.size() && !mode.starts_with("SAME")) continue;
    outputs[k] = stated.size() < taps.size() ? extent * slide.stride : stated[stated.size() - taps.size() + k];
    const int64_t total = whole - std::clamp<int64_t>(outputs[k], 0, whole);
    slide.pad_before = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
  }
  const ValueId grouped = in_groups(node, filter, node.attributes.integer("group", 1));
  const std::optional<ValueId> bias = node.optional_input(2);
  if (taps.size() == 3) return from_nhwc(node, transposed_conv3d(node, slides, image, grouped, bias, outputs), layout);
  const auto [rows, columns] = on_plane(slides);
  return from_nhwc(
      node,
      transposed_conv(node, {rows, columns}, image, grouped, bias, taps.size() == 2 ? outputs[0] : 1, outputs.back()),
      layout);
}

/// The indices are flat positions in the result.
ValueId max_unpool(Node& node) {
  const Shape taps = node.attributes.integers("kernel_shape", layout_of(node).size() - 2);
  const Slides slides = slides_of(node, taps);
  Shape shape = node.shape(node.input(0));
  const int64_t count = element_count(shape);
  for (size_t k = 0; k < taps.size(); ++k) {
    check_slide(slides[k], taps[k]);
    shape[2 + k] = (shape[2 + k] - 1) * slides[k].stride + taps[k] - slides[k].pad_before - slides[k].pad_after;
  }
  if (node.optional_input(2)) shape = node.integers(2, "output_shape");
  check_shape("", shape, node.dtype(node.input(0)));
  const ValueId zero = node.add_number(node.dtype(node.input(0)), 0), places = node.reshape(node.input(1), {count, 1});
  return node.reshape(scatter_points(node, zero, {element_count(shape)}, places, node.input(0), {}), shape);
}

/// Adds the windows up along one axis after another, which then goes last.
ValueId col2im(Node& node) {
  const Shape size = node.integers(1, "image_shape"), taps = node.integers(2, "block_shape");
  const Shape given = node.shape(node.input(0));
  if (given.size() != 3 || size.size() != taps.size() || size.empty() || size.size() > 3)
    throw refusal("the data must have rank 3, and the image and the block from 1 to 3 axes");
  check_shape("", taps, DType::int8);
  const size_t count = taps.size();
  const Slides slides =
      slides_from(node.attributes.integers("strides", count, 1), node.attributes.integers("dilations", count, 1),
                  node.attributes.integers("pads", 2 * count, 0));
  Shape windows;
  for (size_t k = 0; k < count; ++k) windows.push_back(window_count(slides[k], size[k], taps[k]));
  check_shape("", windows, DType::int8);
  if (given[1] % element_count(taps) != 0 || given[2] != element_count(windows))
    throw refusal("the data has the shape {}, but the image has {} blocks of {}", to_string(given), to_string(windows),
                  to_string(taps));
  const Shape outer{given[0], given[1] / element_count(taps)};
  ValueId data = node.reshape(node.input(0), concatenated<int64_t>({outer, taps, windows}));
  for (size_t k = 0; k < count; ++k) {
    const graph::Slide& slide = slides[k];
    data = move_axis(node, move_axis(node, data, static_cast<int>(2 + count - k), 0), 3, 0);
    Shape shape = node.shape(data);
    shape.erase(shape.begin());
    shape[0] = slide.pad_before + size[k] + slide.pad_after;
    const ValueId places = window_places(node, slide, windows[k], 1, taps[k], 0, 3);
    data = scatter_points(node, node.add_number(node.dtype(data), 0), shape, places, data, graph::Binary::Kind::add);
    data = move_axis(node, slice_along(node, data, 0, slide.pad_before, size[k]), 0, -1);
  }
  return data;
}

ValueId max_pool(Node& node) {
  node.attributes.ignore("storage_order");  // It bears on the second output alone.
  return pool(node, PoolKind::max);
}

ValueId average_pool(Node& node) { return pool(node, PoolKind::average); }
ValueId global_max_pool(Node& node) { return pool_whole(node, PoolKind::max); }
ValueId global_average_pool(Node& node) { return pool_whole(node, PoolKind::average); }

}  // namespace convmill::importer::onnx
