#include "import/relay/windows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "graph/strided.h"
#include "import/common/composites.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "import/common/volumes.h"
#include "import/common/windows.h"
#include "import/relay/layouts.h"
#include "import/relay/quantized.h"

namespace convmill::importer::relay {
namespace {

Slides slides_of(Node& node, size_t dimensions) {
  const std::vector<int64_t> given = node.attributes.integers("padding");
  std::vector<int64_t> pads(2 * dimensions);
  if (given.size() > 1 && given.size() != dimensions && given.size() != pads.size())
    throw refusal("the attribute padding has {} values, but needs one for all sides, each axis or each side",
                  given.size());
  for (size_t k = 0; k < pads.size() && !given.empty(); ++k) pads[k] = given[k % given.size()];
  return slides_from(node.attributes.integers("strides", dimensions, 1),
                     node.attributes.integers("dilation", dimensions, 1), pads);
}

int64_t groups_of(Node& node, int64_t channels) {
  const int64_t groups = node.attributes.integer("groups", 1);
  if (groups < 1 || channels % groups != 0) throw refusal("{} channels do not divide into {} groups", channels, groups);
  return groups;
}

/// A filter of rank 4 or 5, with a letter for each of its axes.
struct Kernel {
  ValueId value = 0;
  std::string layout;

  int64_t extent(const Node& node, char axis) const { return node.shape(value)[layout.find(axis)]; }
};

Kernel kernel_of(Node& node, size_t dimensions, const std::string& standard = "OIHW") {
  Kernel kernel{node.input(1), layout_of(node, "kernel_layout", standard, dimensions)};
  const Shape shape = node.shape(kernel.value);
  if (shape.size() != kernel.layout.size())
    throw refusal("the kernel has the shape {}, but must be {}", to_string(shape), kernel.layout);
  if (dimensions > 1) return kernel;
  const size_t columns = kernel.layout.find('W');
  return {node.reshape(kernel.value, unsqueezed(shape, {static_cast<int64_t>(columns)})),
          kernel.layout.insert(columns, "H")};
}

/// Turns the depthwise form, where O is the input channel and I the multiplier, into the grouped one.
Kernel grouped_form(Node& node, const Kernel& depthwise) {
  std::string layout = depthwise.layout;
  std::erase(layout, 'I');
  const size_t outputs = layout.find('O');
  layout.insert(outputs + 1, "I");
  const ValueId adjacent = node.transpose(depthwise.value, axes_between(depthwise.layout, layout));
  Shape shape = node.shape(adjacent);
  shape[outputs] *= std::exchange(shape[outputs + 1], 1);
  return {node.reshape(adjacent, shape), layout};
}

void check_kernel(Node& node, const Kernel& kernel, size_t dimensions, int64_t channels, int64_t groups) {
  const auto misread = [&](ModelError error) {
    return std::move(error).hint("kernel {} was read as {}; set kernel_layout if it is stored otherwise",
                                 to_string(node.shape(node.input(1))),
                                 layout_of(node, "kernel_layout", "OIHW", dimensions));
  };
  if (const int64_t taken = kernel.extent(node, 'I') * groups; taken != channels)
    throw misread(refusal("the data has {} channels, but the kernel takes {}", channels, taken));
  const int64_t outputs = kernel.extent(node, 'O');
  if (const int64_t stated = node.attributes.integer("channels", outputs); stated != outputs)
    throw misread(refusal("channels is {}, but the kernel gives {}", stated, outputs));
  Shape taps;
  for (const char axis : in_dimensions("HW", dimensions)) taps.push_back(kernel.extent(node, axis));
  if (const Shape stated = node.attributes.integers("kernel_size"); !stated.empty() && stated != taps)
    throw misread(refusal("kernel_size is {}, but the kernel has {}", to_string(stated), to_string(taps)));
}

/// Pools an image along one axis, with a window of its own for each output.
ValueId pool_unevenly(Node& node, graph::Pool2d::Kind kind, ValueId image, int axis, int64_t outputs) {
  const int64_t extent = node.shape(image)[axis];
  std::vector<ValueId> parts;
  for (int64_t k = 0; k < outputs; ++k) {
    const int64_t start = k * extent / outputs, end = ceil_div((k + 1) * extent, outputs);
    const ValueId window = take(node, image, {{axis, slice_of(node, extent, start, end)}});
    parts.push_back(
        node.add_step(graph::Pool2d{kind, axis == 1 ? end - start : 1, axis == 2 ? end - start : 1}, {window}));
  }
  return concat(node, parts, axis);
}

/// Takes the windows that lie wholly before or after the data out of a slide, and says how many of each there were.
std::array<int64_t, 2> drop_empty_windows(graph::Slide& slide, int64_t& overhang, int64_t extent, int64_t taps) {
  check_slide(slide, taps);
  const int64_t span = slide.span(taps), start = slide.pad_before;
  const int64_t windows = floor_div(start + extent + slide.pad_after + overhang - span, slide.stride) + 1;
  const int64_t first = std::max<int64_t>(floor_div(start - span, slide.stride) + 1, 0);
  const int64_t end = std::min(ceil_div(start + extent, slide.stride), windows);
  if (first >= end || first * slide.stride > start || (first == 0 && end == windows)) return {};
  const int64_t after = std::max<int64_t>((end - 1) * slide.stride + span - start - extent, 0);
  slide.pad_before -= first * slide.stride;
  slide.pad_after = std::min(slide.pad_after, after);
  overhang = after - slide.pad_after;
  return {first, windows - end};
}

/// TVM gives a window that covers only padding the least finite number for its maximum, and 0 for its average.
ValueId pool_with_empty_windows(Node& node, graph::Pool2d op, ValueId image) {
  const Shape data = node.shape(image);
  const auto [above, below] = drop_empty_windows(op.rows, op.overhang[0], data[1], op.height);
  const auto [left, right] = drop_empty_windows(op.columns, op.overhang[1], data[2], op.width);
  const ValueId pooled = node.add(op, {image});
  if (above + below + left + right == 0) return pooled;
  const DType dtype = node.dtype(image);
  const double least = !is_float(dtype)           ? static_cast<double>(lowest(dtype))
                       : dtype == DType::float16  ? -0x1.ffcp15
                       : dtype == DType::bfloat16 ? -0x1.fep127
                                                  : -0x1.fffffep127;
  return pad(node, pooled, {0, 0, above, below, left, right, 0, 0}, op.kind == graph::Pool2d::Kind::max ? least : 0);
}

}  // namespace

ValueId conv(Node& node, size_t dimensions) {
  // These only record what TVM's tuners did.
  for (const char* ignored : {"auto_scheduler_rewritten_layout", "meta_schedule_original_shape"})
    node.attributes.ignore(ignored);
  return on_image(node, "data_layout", dimensions, [&](ValueId image) {
    const int64_t channels = node.shape(image).back(), groups = groups_of(node, channels);
    Kernel kernel = kernel_of(node, dimensions);
    if (groups > 1 && groups == channels && kernel.extent(node, 'O') == channels && kernel.extent(node, 'I') > 1)
      kernel = grouped_form(node, kernel);
    check_kernel(node, kernel, dimensions, channels, groups);
    const Slides slides = slides_of(node, dimensions);
    const ValueId data = factor(node, 0, image),
                  filter = factor(node, 1, kernel.value, static_cast<int>(kernel.layout.find('O')));
    const std::optional<ValueId> bias = bias_for(node, kernel.extent(node, 'O'));
    if (dimensions == 3)
      return in_out_dtype(
          node, conv3d(node, slides, groups, data, node.transpose(filter, axes_between(kernel.layout, "ODHWI")), bias,
                       sum_element(node)));
    const auto [rows, columns] = on_plane(slides);
    const std::vector<int> axes = axes_between(kernel.layout, "OHWI");
    std::vector<ValueId> inputs{data, filter};
    if (bias) inputs.push_back(*bias);
    return in_out_dtype(node, node.add(graph::Conv2d{rows, columns, groups, {axes[0], axes[1], axes[2], axes[3]}},
                                       inputs, sum_element(node)));
  });
}

/// The kernel's default layout changed from OIHW to IOHW in TVM 0.12. The older is taken where only it fits.
ValueId conv_transpose(Node& node, size_t dimensions) {
  return on_image(node, "data_layout", dimensions, [&](ValueId image) {
    const Shape data = node.shape(image);
    const int64_t groups = groups_of(node, data.back());
    Kernel kernel = kernel_of(node, dimensions, "IOHW");
    if (kernel.extent(node, 'I') != data.back()) kernel = kernel_of(node, dimensions, "OIHW");
    const ValueId iohw = node.transpose(kernel.value, axes_between(kernel.layout, dimensions == 3 ? "IODHW" : "IOHW"));
    const Shape f = node.shape(iohw), taps(f.end() - static_cast<int>(dimensions), f.end());
    const Shape stated = node.attributes.integers("kernel_size");
    if (f[0] != data.back() || node.attributes.integer("channels", f[1] * groups) != f[1] * groups ||
        (!stated.empty() && stated != taps))
      throw refusal("the kernel {}, read as {}, does not fit the data's {} channels, channels or kernel_size",
                    to_string(node.shape(node.input(1))), kernel.layout, data.back());

    const Slides slides = slides_of(node, dimensions);
    Shape extras = node.attributes.integers("output_padding");
    check_shape("", extras, DType::int8, 0);
    extras.resize(dimensions, extras.empty() ? 0 : extras[0]);
    Shape extents;
    for (size_t k = 0; k < dimensions; ++k) {
      const graph::Slide& slide = slides[k];
      check_slide(slide, taps[k]);
      extents.push_back(slide.stride * (data[data.size() - 1 - dimensions + k] - 1) + slide.span(taps[k]) -
                        slide.pad_before - slide.pad_after + extras[k]);
    }
    const ValueId filter =
        factor(node, 1, in_groups(node, iohw, groups), groups == 1 ? std::optional{1} : std::nullopt);
    image = factor(node, 0, image);
    const std::optional<ValueId> bias = bias_for(node, f[1] * groups);
    if (dimensions == 3)
      return in_out_dtype(node, transposed_conv3d(node, slides, image, filter, bias, extents, sum_element(node)));
    const auto [rows, columns] = on_plane(slides);
    return in_out_dtype(node, transposed_conv(node, {rows, columns}, image, filter, bias,
                                              dimensions == 2 ? extents[0] : 1, extents.back(), sum_element(node)));
  });
}

std::optional<Shape> kernel_shape(Node& node, size_t dimensions, bool is_transposed) {
  const std::string layout = layout_of(node, "data_layout", "NCHW", dimensions);
  const Shape data = node.shape(node.input(0));
  if (!node.attributes.has("channels") || !node.attributes.has("kernel_size") || data.size() != layout.size())
    return std::nullopt;
  const int64_t inputs = data[layout.find('C')], outputs = node.attributes.integer("channels");
  const int64_t groups = groups_of(node, inputs);
  Shape shape = node.attributes.integers("kernel_size", dimensions);
  shape.insert(shape.begin(), {is_transposed ? inputs : outputs, (is_transposed ? outputs : inputs) / groups});
  const std::string standard = is_transposed ? "IOHW" : "OIHW";
  return graph::permuted(
      shape, axes_between(in_dimensions(standard, dimensions), layout_of(node, "kernel_layout", standard, dimensions)));
}

ValueId pool(Node& node, graph::Pool2d::Kind kind, size_t dimensions) {
  const Shape taps = node.attributes.integers("pool_size", dimensions);
  const Slides slides = slides_of(node, dimensions);
  const bool count_padding = kind == graph::Pool2d::Kind::average && node.attributes.flag("count_include_pad"),
             ceil_mode = node.attributes.flag("ceil_mode");
  return on_image(node, "layout", dimensions, [&](ValueId image) {
    if (dimensions == 3)
      return pool3d(node,
                    {kind, taps, slides, count_padding, ceil_mode ? std::optional{EmptyWindow::keep} : std::nullopt},
                    image);
    graph::Pool2d op = pool_from(kind, taps, slides);
    op.count_padding = count_padding;
    return pool_with_empty_windows(node, ceil_mode ? in_ceil_mode(op, node.shape(image), EmptyWindow::keep) : op,
                                   image);
  });
}

ValueId pool_whole(Node& node, graph::Pool2d::Kind kind) {
  return on_image(node, "layout", 2, [&](ValueId image) { return global_pool(node, kind, image); });
}

ValueId adaptive_pool(Node& node, graph::Pool2d::Kind kind) {
  return on_image(node, "layout", 2, [&](ValueId image) {
    const Shape data = node.shape(image), given = node.attributes.integers("output_size");
    const Shape size = given.empty() ? Shape{data[1], data[2]} : Shape{given.front(), given.back()};
    check_shape("", size, DType::int8);
    if (given.size() > 2) throw refusal("output_size is {}, but must have one or two extents", to_string(given));
    if (data[1] % size[0] != 0 || data[2] % size[1] != 0) {
      if (kind == graph::Pool2d::Kind::average && !is_float(node.dtype(image)))
        throw refusal("output_size is {}, but must divide the {} rows and {} columns of integer data", to_string(given),
                      data[1], data[2]);
      return pool_unevenly(node, kind, pool_unevenly(node, kind, image, 1, size[0]), 2, size[1]);
    }
    const int64_t height = data[1] / size[0], width = data[2] / size[1];
    return node.add(graph::Pool2d{kind, height, width, {.stride = height}, {.stride = width}}, {image});
  });
}

ValueId adaptive_pool3d(Node& node, graph::Pool2d::Kind kind) {
  return on_image(node, "layout", 3, [&](ValueId volume) {
    const Shape data = node.shape(volume), given = node.attributes.integers("output_size");
    Pool3d pool{kind};
    for (size_t k = 0; k < 3; ++k) {
      const int64_t extent = data[1 + k], outputs = given.empty() ? extent : given[k % given.size()];
      if (outputs < 1 || extent % outputs != 0)
        throw refusal("output_size is {}, but must divide the data's extents", to_string(given));
      pool.taps.push_back(extent / outputs);
      pool.slides.push_back({extent / outputs});
    }
    return pool3d(node, pool, volume);
  });
}

ValueId to_space(Node& node) {
  const std::string mode = node.attributes.choice("mode", {"DCR", "CRD"});
  return on_image(node, "layout", 2, [&](ValueId image) {
    return depth_to_space(node, image, node.attributes.integer("block_size", 1), mode == "CRD");
  });
}

ValueId to_depth(Node& node) {
  node.attributes.ignore("mode");
  return on_image(node, "layout", 2,
                  [&](ValueId image) { return space_to_depth(node, image, node.attributes.integer("block_size", 1)); });
}

}  // namespace convmill::importer::relay
