#include "import/relay/windows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "graph/strided.h"
#include "import/common/composites.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/resize.h"
#include "import/common/shapes.h"
#include "import/common/windows.h"
#include "import/relay/quantized.h"

namespace convmill::importer::relay {
namespace {

/// A 2-D layout, without its rows if the window is 1-D.
std::string in_dimensions(std::string layout, size_t dimensions) {
  if (dimensions == 1) std::erase(layout, 'H');
  return layout;
}

/// A layout with a letter for each of the window's axes and two more. `standard` is the default in 2-D.
std::string layout_of(Node& node, std::string_view attribute, const std::string& standard, size_t dimensions) {
  const std::string fallback = in_dimensions(standard, dimensions);
  std::string layout = node.attributes.text(attribute, fallback);
  axes_between(layout, fallback);
  return layout;
}

/// Runs `operation` on the data as an NHWC image, and gives its result the layout that the call asks for.
template <class Operation>
ValueId on_image(Node& node, std::string_view attribute, size_t dimensions, const Operation& operation) {
  const std::string layout = layout_of(node, attribute, "NCHW", dimensions);
  const std::string out_layout = node.attributes.text("out_layout", "");
  if (!out_layout.empty()) axes_between(out_layout, layout);
  return from_nhwc(node, operation(to_nhwc(node, node.input(0), layout)), out_layout.empty() ? layout : out_layout);
}

std::array<graph::Slide, 2> slides_of(Node& node, size_t dimensions) {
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

/// A rank-4 filter, with a letter for each of its axes.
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
  if (dimensions == 2) return kernel;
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
  Shape taps{kernel.extent(node, 'W')};
  if (dimensions == 2) taps.insert(taps.begin(), kernel.extent(node, 'H'));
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

/// TVM's nearest pixels. It works out places in float32, and gives `floor` and `ceil` some slack for that. Where an
/// asymmetric resize multiplies an extent by a whole number, it repeats each pixel whatever the rounding.
Positions tvm_nearest(Node& node, const Resizing& along, std::string_view coordinates, std::string_view rounding) {
  constexpr float slack = 1e-5F;
  const int64_t extent = along.extent, outputs = along.outputs;
  if (coordinates == "asymmetric" && outputs % extent == 0) return nearest_positions(node, along, coordinates, "floor");
  if (rounding.empty()) rounding = coordinates == "align_corners" ? "round" : "floor";
  const int64_t ends = coordinates == "align_corners" && outputs > 1 ? 1 : 0;
  const float step = static_cast<float>(extent - ends) / static_cast<float>(outputs - ends);
  const bool is_centred = coordinates == "half_pixel" || (coordinates == "pytorch_half_pixel" && outputs > 1);
  const float before = is_centred || coordinates == "tf_half_pixel_for_nn" ? 0.5F : 0, after = is_centred ? 0.5F : 0;
  const float nudge = rounding == "floor" ? slack : rounding == "ceil" ? -slack : 0;
  return positions_of(node, outputs, [&](int64_t k) {
    const auto scaled = static_cast<float>(round_to(DType::float32, (static_cast<double>(k) + before) * step));
    return nearest_pixel(scaled - after + nudge, extent, rounding);
  });
}

}  // namespace

ValueId conv(Node& node, size_t dimensions) {
  // These only record what TVM's tuners did.
  for (const char* ignored : {"auto_scheduler_rewritten_layout", "meta_schedule_original_shape"})
    node.attributes.ignore(ignored);
  return on_image(node, "data_layout", dimensions, [&](ValueId image) {
    const int64_t channels = node.shape(image)[3], groups = groups_of(node, channels);
    Kernel kernel = kernel_of(node, dimensions);
    if (groups > 1 && groups == channels && kernel.extent(node, 'O') == channels && kernel.extent(node, 'I') > 1)
      kernel = grouped_form(node, kernel);
    check_kernel(node, kernel, dimensions, channels, groups);
    const auto [rows, columns] = slides_of(node, dimensions);
    const std::vector<int> axes = axes_between(kernel.layout, "OHWI");
    const graph::Conv2d op{rows, columns, groups, {axes[0], axes[1], axes[2], axes[3]}};
    const std::vector<ValueId> factors{factor(node, 0, image), factor(node, 1, kernel.value, axes[0])};
    return in_out_dtype(node, node.add(op, factors, sum_element(node)));
  });
}

/// The kernel's default layout changed from OIHW to IOHW in TVM 0.12. The older is taken where only it fits.
ValueId conv_transpose(Node& node, size_t dimensions) {
  return on_image(node, "data_layout", dimensions, [&](ValueId image) {
    const Shape data = node.shape(image);
    const int64_t groups = groups_of(node, data[3]);
    Kernel kernel = kernel_of(node, dimensions, "IOHW");
    if (kernel.extent(node, 'I') != data[3]) kernel = kernel_of(node, dimensions, "OIHW");
    const ValueId iohw = node.transpose(kernel.value, axes_between(kernel.layout, "IOHW"));
    const Shape f = node.shape(iohw), taps(f.end() - static_cast<int>(dimensions), f.end());
    const Shape stated = node.attributes.integers("kernel_size");
    if (f[0] != data[3] || node.attributes.integer("channels", f[1] * groups) != f[1] * groups ||
        (!stated.empty() && stated != taps))
      throw refusal("the kernel {}, read as {}, does not fit the data's {} channels, channels or kernel_size",
                    to_string(node.shape(node.input(1))), kernel.layout, data[3]);

    const auto [rows, columns] = slides_of(node, dimensions);
    Shape extras = node.attributes.integers("output_padding");
    check_shape("", extras, DType::int8, 0);
    extras.resize(dimensions, extras.empty() ? 0 : extras[0]);
    const auto outputs = [&](const graph::Slide& slide, int64_t extent, int64_t size, int64_t extra) {
      check_slide(slide, size);
      return slide.stride * (extent - 1) + slide.span(size) - slide.pad_before - slide.pad_after + extra;
    };
    const ValueId filter =
        factor(node, 1, in_groups(node, iohw, groups), groups == 1 ? std::optional{1} : std::nullopt);
    return in_out_dtype(node, transposed_conv(node, {rows, columns}, factor(node, 0, image), filter, {},
                                              outputs(rows, data[1], f[2], dimensions == 2 ? extras[0] : 0),
                                              outputs(columns, data[2], f[3], extras.back()), sum_element(node)));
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
  graph::Pool2d op = pool_from(kind, node.attributes.integers("pool_size", dimensions), slides_of(node, dimensions));
  op.count_padding = kind == graph::Pool2d::Kind::average && node.attributes.flag("count_include_pad");
  return on_image(node, "layout", dimensions, [&](ValueId image) {
    const bool ceil_mode = node.attributes.flag("ceil_mode");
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

/// TVM rounds the new extents with ties to even.
ValueId upsampling(Node& node) {
  const bool is_bilinear = node.attributes.choice("method", {"nearest_neighbor", "bilinear"}) == "bilinear";
  const std::string_view coordinates = node.attributes.flag("align_corners") ? "align_corners" : "asymmetric";
  return on_image(node, "layout", 2, [&](ValueId image) {
    const auto along = [&](int axis, std::string_view attribute) {
      const int64_t extent = node.shape(image)[axis];
      const double scale = round_to(DType::float32, node.attributes.real(attribute, 1));
      const double outputs = std::nearbyint(round_to(DType::float32, static_cast<double>(extent) * scale));
      if (!(outputs >= 1 && outputs <= max_tensor_bytes)) throw refusal("{} gives an extent of {}", attribute, outputs);
      return Resizing{extent, static_cast<int64_t>(outputs)};
    };
    const Resizing rows = along(1, "scale_h"), columns = along(2, "scale_w");
    if (is_bilinear) return bilinear(node, image, rows, columns, coordinates);
    const auto nearest = [&](const Resizing& axis) { return tvm_nearest(node, axis, coordinates, ""); };
    return take(node, image, {{1, nearest(rows)}, {2, nearest(columns)}});
  });
}

ValueId resize(Node& node) {
  Attributes& attributes = node.attributes;
  const std::string method = attributes.choice("method", {"linear", "nearest_neighbor", "cubic"});
  const std::string coordinates =
      attributes.choice("coordinate_transformation_mode",
                        {"half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "align_corners", "asymmetric"});
  const std::string rounding = attributes.text("rounding_method", "round");
  const Cubic kernel{attributes.real("cubic_alpha", -0.5)};
  if (attributes.flag("cubic_exclude") && method == "cubic") throw refusal("cubic_exclude is not supported");
  for (const auto* unused : {"roi", "extrapolation_value"}) attributes.ignore(unused);
  const Shape size = attributes.integers("size", 2);
  check_shape("", size, DType::int8);
  const DType dtype = node.out_element().value_or(graph::Element{node.dtype(node.input(0))}).dtype;
  return on_image(node, "layout", 2, [&](ValueId image) {
    const Resizing rows{node.shape(image)[1], size[0]}, columns{node.shape(image)[2], size[1]};
    const auto nearest = [&](const Resizing& axis) { return tvm_nearest(node, axis, coordinates, rounding); };
    if (method == "nearest_neighbor")
      return cast(node, take(node, image, {{1, nearest(rows)}, {2, nearest(columns)}}), dtype);
    image = cast(node, image, DType::float32);
    if (method == "linear") return cast(node, bilinear(node, image, rows, columns, coordinates), dtype);
    image = cubic_along(node, image, 1, rows, coordinates, kernel);
    return cast(node, cubic_along(node, image, 2, columns, coordinates, kernel), dtype);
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
