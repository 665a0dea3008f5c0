#include "import/onnx/windows.h"

#include <array>

#include "import/common/composites.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "import/common/windows.h"

namespace convmill::importer::onnx {
namespace {

using PoolKind = graph::Pool2d::Kind;

std::string_view layout_of(const Node& node) {
  const int rank = node.rank(node.input(0));
  if (rank != 3 && rank != 4) throw refusal("the data has rank {}, but only 1-D and 2-D windows are supported", rank);
  return rank == 3 ? "NCW" : "NCHW";
}

std::array<graph::Slide, 2> slides_of(Node& node, const Shape& taps) {
  const size_t count = taps.size();
  const std::string mode = node.attributes.text("auto_pad", "NOTSET");
  const bool stated = mode == "NOTSET" || mode.empty();
  std::array<graph::Slide, 2> slides =
      slides_from(node.attributes.integers("strides", count, 1), node.attributes.integers("dilations", count, 1),
                  stated ? node.attributes.integers("pads", 2 * count, 0) : std::vector<int64_t>(2 * count));
  if (stated || mode == "VALID") return slides;
  if (mode != "SAME_UPPER" && mode != "SAME_LOWER")
    throw refusal("auto_pad is {}, but must be NOTSET, SAME_UPPER, SAME_LOWER or VALID", quote(mode));
  const Shape data = node.shape(node.input(0));
  for (size_t k = 0; k < count; ++k) {
    graph::Slide& slide = slides.at(2 - count + k);
    slide = pad_same(slide, data[2 + k], taps[k], mode == "SAME_UPPER" ? OddPadding::after : OddPadding::before);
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

}  // namespace

ValueId conv(Node& node) {
  const std::string_view layout = layout_of(node);
  const Shape filter = node.shape(node.input(1));
  if (filter.size() != layout.size())
    throw refusal("the filter has rank {}, but the data has rank {}", filter.size(), layout.size());
  const Shape taps(filter.begin() + 2, filter.end());
  if (const Shape stated = node.attributes.integers("kernel_shape"); !stated.empty() && stated != taps)
    throw refusal("kernel_shape is {}, but the filter has the shape {}", to_string(stated), to_string(filter));
  const auto [rows, columns] = slides_of(node, taps);

  std::vector<ValueId> inputs{to_nhwc(node, node.input(0), layout),
                              node.reshape(node.input(1), taps.size() == 2 ? filter : unsqueezed(filter, {2}))};
  if (const std::optional<ValueId> bias = node.optional_input(2)) inputs.push_back(*bias);
  const graph::Conv2d op{rows, columns, node.attributes.integer("group", 1), graph::oihw};
  return from_nhwc(node, node.add(op, inputs), layout);
}

ValueId max_pool(Node& node) { return pool(node, PoolKind::max); }
ValueId average_pool(Node& node) { return pool(node, PoolKind::average); }
ValueId global_max_pool(Node& node) { return pool_whole(node, PoolKind::max); }
ValueId global_average_pool(Node& node) { return pool_whole(node, PoolKind::average); }

}  // namespace convmill::importer::onnx
