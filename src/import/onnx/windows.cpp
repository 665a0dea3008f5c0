#include "import/onnx/windows.h"

#include <algorithm>
#include <array>

#include "import/common/composites.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "import/common/windows.h"

namespace convmill::importer::onnx {
namespace {

using PoolKind = graph::Pool2d::Kind;

/// Only ONNX Runtime's own operators can have their channels last.
std::string_view layout_of(Node& node) {
  const int rank = node.rank(node.input(0));
  if (rank != 3 && rank != 4) throw refusal("the data has rank {}, but only 1-D and 2-D windows are supported", rank);
  if (node.attributes.flag("channels_last")) return rank == 3 ? "NWC" : "NHWC";
  return rank == 3 ? "NCW" : "NCHW";
}

std::array<graph::Slide, 2> slides_of(Node& node, const Shape& taps) {
  const size_t count = taps.size();
  const std::string mode = node.attributes.text("auto_pad", "NOTSET");
  const bool stated = mode == "NOTSET" || mode.empty();
  if (!stated) node.attributes.ignore("pads");  // Exporters leave it beside auto_pad, which wins.
  std::array<graph::Slide, 2> slides =
      slides_from(node.attributes.integers("strides", count, 1), node.attributes.integers("dilations", count, 1),
                  stated ? node.attributes.integers("pads", 2 * count, 0) : std::vector<int64_t>(2 * count));
  if (stated || mode == "VALID") return slides;
  if (mode != "SAME_UPPER" && mode != "SAME_LOWER")
    throw refusal("auto_pad is {}, but must be NOTSET, SAME_UPPER, SAME_LOWER or VALID", quote(mode));
  const Shape data = node.shape(node.input(0));
  for (size_t k = 0; k < count; ++k) {
    graph::Slide& slide = slides.at(2 - count + k);
    slide = pad_same(slide, data[layout_of(node).find('W') + 1 - count + k], taps[k],
                     mode == "SAME_UPPER" ? OddPadding::after : OddPadding::before);
  }
  return slides;
}

ValueId pool(Node& node, PoolKind kind) {
  const std::string_view layout = layout_of(node);
  const Shape taps = node.attributes.integers("kernel_shape", layout.size() - 2);
  graph::Pool2d op = pool_from(kind, taps, slides_of(node, taps));
  op.count_padding = node.attributes.flag("count_include_pad");
  const ValueId image = to_nhwc(node, node.input(0), layout);
  if (node.attributes.flag("ceil_mode")) op = in_ceil_mode(op, node.shape(image), EmptyWindow::drop);
  return from_nhwc(node, node.add(op, {image}), layout);
}

ValueId pool_whole(Node& node, PoolKind kind) {
  const std::string_view layout = layout_of(node);
  return from_nhwc(node, global_pool(node, kind, to_nhwc(node, node.input(0), layout)), layout);
}

/// The extents of the window of the filter, which is input 1.
Shape taps_of(Node& node) {
  const Shape filter = node.shape(node.input(1));
  if (filter.size() != layout_of(node).size())
    throw refusal("the filter has rank {}, but the data has rank {}", filter.size(), layout_of(node).size());
  Shape taps(filter.begin() + 2, filter.end());
  if (const Shape stated = node.attributes.integers("kernel_shape"); !stated.empty() && stated != taps)
    throw refusal("kernel_shape is {}, but the filter has the shape {}", to_string(stated), to_string(filter));
  return taps;
}

ValueId filter_of(Node& node) {
  const Shape filter = node.shape(node.input(1));
  return node.reshape(node.input(1), filter.size() == 4 ? filter : unsqueezed(filter, {2}));
}

}  // namespace

ValueId convolve(Node& node, const std::function<ValueId(const graph::Conv2d&, ValueId, ValueId)>& add) {
  const std::string_view layout = layout_of(node);
  const auto [rows, columns] = slides_of(node, taps_of(node));
  const ValueId image = to_nhwc(node, node.input(0), layout);
  const graph::Conv2d op{rows, columns, node.attributes.integer("group", 1), graph::oihw};
  return from_nhwc(node, add(op, image, filter_of(node)), layout);
}

ValueId conv_to(Node& node, const std::optional<graph::Element>& element) {
  return convolve(node, [&](const graph::Conv2d& op, ValueId image, ValueId filter) {
    std::vector<ValueId> inputs{image, filter};
    if (const std::optional<ValueId> bias = node.optional_input(2)) inputs.push_back(*bias);
    return node.add(op, inputs, element);
  });
}

ValueId conv(Node& node) { return conv_to(node, std::nullopt); }

/// A stated or automatic output shape sets the padding; it is never negative, so extra outputs come at the end.
ValueId conv_transpose(Node& node) {
  const std::string_view layout = layout_of(node);
  const Shape taps = taps_of(node), extras = node.attributes.integers("output_padding", taps.size(), 0);
  const Shape stated = node.attributes.integers("output_shape");
  const std::string mode = node.attributes.text("auto_pad", "NOTSET");
  const ValueId image = to_nhwc(node, node.input(0), layout), filter = filter_of(node);
  std::array<graph::Slide, 2> slides = slides_of(node, taps);
  std::array<int64_t, 2> outputs{1, 1};
  for (size_t k = 0; k < taps.size(); ++k) {
    const size_t axis = 2 - taps.size() + k;
    graph::Slide& slide = slides.at(axis);
    check_slide(slide, taps[k]);
    check_shape("", {extras[k]}, DType::int8, 0);
    const int64_t extent = node.shape(image)[1 + axis],
                  whole = (extent - 1) * slide.stride + slide.span(taps[k]) + extras[k];
    outputs.at(axis) = whole - slide.pad_before - slide.pad_after;
    if (stated.size() < taps.size() && !mode.starts_with("SAME")) continue;
    outputs.at(axis) = stated.size() < taps.size() ? extent * slide.stride : stated[stated.size() - taps.size() + k];
    const int64_t total = whole - std::clamp<int64_t>(outputs.at(axis), 0, whole);
    slide.pad_before = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
  }
  const ValueId grouped = in_groups(node, filter, node.attributes.integer("group", 1));
  return from_nhwc(
      node,
      transposed_conv(node, {slides[0], slides[1]}, image, grouped, node.optional_input(2), outputs[0], outputs[1]),
      layout);
}

ValueId max_pool(Node& node) {
  node.attributes.ignore("storage_order");  // It bears on the second output alone.
  return pool(node, PoolKind::max);
}

ValueId average_pool(Node& node) { return pool(node, PoolKind::average); }
ValueId global_max_pool(Node& node) { return pool_whole(node, PoolKind::max); }
ValueId global_average_pool(Node& node) { return pool_whole(node, PoolKind::average); }

}  // namespace convmill::importer::onnx
