#include "import/relay/windows.h"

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
    return node.add(ceil_mode ? in_ceil_mode(op, node.shape(image), EmptyWindow::keep) : op, {image});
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

ValueId upsampling(Node& node) {
  const std::string method = node.attributes.text("method", "nearest_neighbor");
  if (method != "nearest_neighbor" && method != "bilinear")
    throw refusal("the method {} is not supported", quote(method));
  const bool aligned = node.attributes.flag("align_corners");
  return on_image(node, "layout", 2, [&](ValueId image) {
    const auto places = [&](int axis, std::string_view attribute) {
      const auto extent = static_cast<double>(node.shape(image)[axis]);
      const double outputs = std::round(extent * node.attributes.real(attribute, 1));
      if (!(outputs >= 1 && outputs <= max_tensor_bytes)) throw refusal("{} gives an extent of {}", attribute, outputs);
      node.budget().spend(static_cast<int64_t>(outputs) * size_of(DType::float32));
      std::vector<float> list(static_cast<size_t>(outputs));
      for (size_t k = 0; k < list.size(); ++k) {
        const auto at = static_cast<double>(k);
        list[k] = static_cast<float>(aligned ? at * (extent - 1) / std::max(outputs - 1, 1.0) : at * extent / outputs);
      }
      return list;
    };
    const graph::Bilinear grid{places(1, "scale_h"), places(2, "scale_w")};
    if (method == "bilinear") return node.add(grid, {image});
    const auto nearest = [&](const std::vector<float>& list) {
      return positions_of(node, std::ssize(list),
                          [&](int64_t k) { return static_cast<int64_t>(aligned ? std::round(list[k]) : list[k]); });
    };
    return take(node, image, {{1, nearest(grid.rows)}, {2, nearest(grid.columns)}});
  });
}

ValueId resize(Node& node) {
  Attributes& attributes = node.attributes;
  const std::string method = attributes.text("method", "linear");
  const std::string coordinates = attributes.text("coordinate_transformation_mode", "half_pixel");
  std::string rounding = attributes.text("rounding_method", "round");
  if (rounding.empty()) rounding = coordinates == "align_corners" ? "round" : "floor";
  const Cubic kernel{attributes.real("cubic_alpha", -0.5)};
  if (attributes.flag("cubic_exclude") && method == "cubic") throw refusal("cubic_exclude is not supported");
  for (const auto* unused : {"roi", "extrapolation_value"}) attributes.ignore(unused);
  const Shape size = attributes.integers("size", 2);
  check_shape("", size, DType::int8);
  const DType dtype = node.out_element().value_or(graph::Element{node.dtype(node.input(0))}).dtype;
  return on_image(node, "layout", 2, [&](ValueId image) {
    const auto along = [&](int axis) {
      const int64_t extent = node.shape(image)[axis], outputs = size[axis - 1];
      return Resizing{extent, outputs, static_cast<float>(outputs) / static_cast<float>(extent)};
    };
    const Resizing rows = along(1), columns = along(2);
    const auto nearest = [&](const Resizing& axis) { return nearest_positions(node, axis, coordinates, rounding); };
    if (method == "nearest_neighbor")
      return cast(node, take(node, image, {{1, nearest(rows)}, {2, nearest(columns)}}), dtype);
    if (method != "linear" && method != "cubic") throw refusal("the method {} is not supported", quote(method));
    image = cast(node, image, DType::float32);
    if (method == "linear") return cast(node, bilinear(node, image, rows, columns, coordinates), dtype);
    image = cubic_along(node, image, 1, rows, coordinates, kernel);
    return cast(node, cubic_along(node, image, 2, columns, coordinates, kernel), dtype);
  });
}

ValueId to_space(Node& node) {
  const std::string mode = node.attributes.text("mode", "DCR");
  if (mode != "DCR" && mode != "CRD") throw refusal("mode is {}, but must be DCR or CRD", quote(mode));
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
