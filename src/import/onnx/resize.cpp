#include "import/onnx/resize.h"

#include <algorithm>
#include <cmath>

#include "import/common/composites.h"
#include "import/common/logic.h"
#include "import/common/refusal.h"
#include "import/common/resize.h"
#include "import/common/shapes.h"
#include "import/common/windows.h"

namespace convmill::importer::onnx {
namespace {

/// The scales are an attribute up to opset 8, input 1 up to opset 10, and then input 2.
std::vector<double> scales_of(Node& node) {
  if (const auto* listed = std::get_if<std::vector<double>>(node.attributes.find("scales"))) return *listed;
  const Array given = node.constant_input(node.inputs.size() > 2 ? 2 : 1, "the scales");
  std::vector<double> scales(std::min(given.size(), max_rank + 1));
  for (int64_t k = 0; k < std::ssize(scales); ++k) scales[k] = given.real(k);
  return scales;
}

/// The region of interest, input 1, has a start for each of `axes` and then an end for each.
void crop_to_region(Node& node, const std::vector<int>& axes, std::vector<Resizing>& all) {
  const Array region = node.constant_input(1, "the roi");
  const int64_t count = std::ssize(axes);
  if (region.size() != 2 * count) throw refusal("the roi has {} values, but needs {}", region.size(), 2 * count);
  for (int64_t k = 0; k < count; ++k) {
    Resizing& along = all[axes[k]];
    along.start = region.real(k);
    along.end = region.real(count + k);
    if (!(std::abs(along.start) + std::abs(along.end) <= max_tensor_bytes)) throw refusal("the roi is out of range");
    if (along.scale && (along.start != 0 || along.end != 1))
      throw refusal("tf_crop_and_resize with a roi takes sizes, not scales");
  }
}

std::vector<Resizing> resizings_of(Node& node, std::string_view coordinates) {
  const int rank = node.rank(node.input(0));
  std::vector<Resizing> all;
  for (const int64_t extent : node.shape(node.input(0))) all.push_back({extent, extent});
  const std::vector<int> axes =
      normalize_axes(node.attributes.has("axes") ? node.attributes.integers("axes") : other_axes({}, rank), rank);
  const Shape sizes = node.optional_input(3) ? node.integers(3, "the sizes") : Shape{};
  const std::vector<double> wanted = sizes.empty() ? scales_of(node) : std::vector<double>(sizes.begin(), sizes.end());
  if (wanted.size() != axes.size())
    throw refusal("there are {} sizes or scales for {} axes", wanted.size(), axes.size());
  for (size_t k = 0; k < axes.size(); ++k) {
    Resizing& along = all[axes[k]];
    const auto extent = static_cast<float>(along.extent);
    const double outputs = sizes.empty() ? std::floor(static_cast<float>(wanted[k] * extent)) : wanted[k];
    if (!(outputs >= 1 && outputs <= max_tensor_bytes)) throw refusal("an axis would have {} elements", outputs);
    along.outputs = static_cast<int64_t>(outputs);
    if (sizes.empty()) along.scale = static_cast<float>(wanted[k]);
  }
  if (coordinates == "tf_crop_and_resize") crop_to_region(node, axes, all);
  return all;
}

ValueId nearest(Node& node, const std::vector<Resizing>& axes, std::string_view coordinates) {
  std::map<int, Positions> sources;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    if (!axes[axis].changes()) continue;
    const std::string_view usual = node.opset >= 11                   ? "round_prefer_floor"
                                   : axes[axis].scale.value_or(1) < 1 ? "ceil"
                                                                      : "floor";
    sources[axis] = nearest_positions(node, axes[axis], coordinates, node.attributes.text("nearest_mode", usual));
  }
  return take(node, node.input(0), std::move(sources));
}

ValueId linear(Node& node, const std::vector<Resizing>& axes, std::string_view coordinates) {
  const std::string_view layout = axes.size() == 3 ? "NCW" : axes.size() == 4 && axes[1].changes() ? "NHWC" : "NCHW";
  const ValueId image = to_nhwc(node, node.input(0), layout);
  if (axes[0].changes() || axes[layout.find('C')].changes())
    throw refusal("only the rows and columns of an image can be interpolated");
  const Resizing rows = axes.size() == 3 ? Resizing{} : axes[layout.find('H')];
  return from_nhwc(node, bilinear(node, image, rows, axes[layout.find('W')], coordinates), layout);
}

ValueId cubic(Node& node, const std::vector<Resizing>& axes, std::string_view coordinates) {
  const Cubic kernel{node.attributes.real("cubic_coeff_a", -0.75), node.attributes.flag("exclude_outside")};
  ValueId data = node.input(0);
  for (int axis = 0; axis < std::ssize(axes); ++axis)
    data = cubic_along(node, data, axis, axes[axis], coordinates, kernel);
  return data;
}

/// `resized`, with `value` wherever a place lies outside the data.
ValueId extrapolated(Node& node, ValueId resized, const std::vector<Resizing>& axes, double value) {
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    const Resizing& along = axes[axis];
    if (std::min(along.start, along.end) >= 0 && std::max(along.start, along.end) <= 1) continue;
    Array is_inside = node.budget().allocate(DType::boolean, {along.outputs});
    for (int64_t k = 0; k < along.outputs; ++k) {
      const double place = along.place(k, "tf_crop_and_resize");
      is_inside.set_integer(k, place >= 0 && place <= static_cast<double>(along.extent - 1) ? 1 : 0);
    }
    const ValueId fill = cast(node, node.add_scalar(DType::float32, value), node.dtype(resized));
    resized = where(node, aligned_at(node, node.add_constant(is_inside), axis, node.rank(resized)), resized, fill);
  }
  return resized;
}

}  // namespace

ValueId resize(Node& node) {
  Attributes& attributes = node.attributes;
  if (attributes.flag("antialias")) throw refusal("antialias is not supported");
  attributes.choice("keep_aspect_ratio_policy", {"stretch"});
  for (const char* of_one_mode : {"nearest_mode", "cubic_coeff_a", "exclude_outside"}) attributes.ignore(of_one_mode);
  const std::string mode = attributes.choice("mode", {"nearest", "linear", "cubic"});
  const std::string coordinates =
      attributes.text("coordinate_transformation_mode", node.opset < 11 ? "asymmetric" : "half_pixel");
  const std::vector<Resizing> axes = resizings_of(node, coordinates);
  const ValueId resized = (mode == "nearest" ? nearest : mode == "linear" ? linear : cubic)(node, axes, coordinates);
  return extrapolated(node, resized, axes, attributes.real("extrapolation_value", 0));
}

}  // namespace convmill::importer::onnx
