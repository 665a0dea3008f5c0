#include "import/onnx/resize.h"

#include <algorithm>
#include <cmath>

#include "import/common/composites.h"
#include "import/common/logic.h"
#include "import/common/refusal.h"
#include "import/common/resize.h"
#include "import/common/shapes.h"
#include "import/common/volumes.h"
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

/// Gives all of `axes` the least or the greatest of their scales.
void keep_aspect_ratio(const std::vector<int>& axes, bool takes_least, std::vector<Resizing>& all) {
  std::vector<float> scales;
  for (const int axis : axes)
    scales.push_back(static_cast<float>(all[axis].outputs) / static_cast<float>(all[axis].extent));
  const float scale = takes_least ? std::ranges::min(scales) : std::ranges::max(scales);
  for (const int axis : axes) {
    all[axis].scale = scale;
    all[axis].outputs = std::llround(scale * static_cast<float>(all[axis].extent));
    check_shape("", {all[axis].outputs}, DType::int8);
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
  const std::string policy =
      node.attributes.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy != "stretch" && !sizes.empty()) keep_aspect_ratio(axes, policy == "not_larger", all);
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

/// A linear resize on the graph's own operator, if the data is an image or a volume whose channels stay.
std::optional<ValueId> linear(Node& node, ValueId data, const std::vector<Resizing>& axes,
                              std::string_view coordinates) {
  if (axes.size() < 3 || axes.size() > 5) return std::nullopt;
  std::string layout = std::string{"NDHW"}.erase(1, 5 - axes.size());
  layout.insert(axes[1].changes() ? layout.size() : 1, "C");
  if (axes[0].changes() || axes[layout.find('C')].changes()) return std::nullopt;
  const auto along = [&](char axis) { return layout.find(axis) < axes.size() ? axes[layout.find(axis)] : Resizing{}; };
  const ValueId image = to_nhwc(node, data, layout);
  return from_nhwc(node,
                   axes.size() == 5 ? trilinear(node, image, {along('D'), along('H'), along('W')}, coordinates)
                                    : bilinear(node, image, along('H'), along('W'), coordinates),
                   layout);
}

/// Integers are interpolated as floats. As in ONNX Runtime they then lose their fraction, or with antialiasing are
/// rounded.
ValueId interpolated(Node& node, const std::vector<Resizing>& axes, std::string_view coordinates, bool is_cubic) {
  const ResizeKernel kernel{is_cubic ? std::optional{node.attributes.real("cubic_coeff_a", -0.75)} : std::nullopt,
                            node.attributes.flag("exclude_outside"), node.attributes.flag("antialias")};
  const DType dtype = node.dtype(node.input(0));
  ValueId data = cast(node, node.input(0), is_float(dtype) ? dtype : DType::float32);
  const bool widens = kernel.antialiases &&
                      std::ranges::any_of(axes, [](const Resizing& along) { return along.outputs < along.extent; });
  const std::optional<ValueId> result = is_cubic || widens ? std::nullopt : linear(node, data, axes, coordinates);
  for (int axis = 0; !result && axis < std::ssize(axes); ++axis)
    data = interpolate_along(node, data, axis, axes[axis], coordinates, kernel);
  data = result.value_or(data);
  return cast(
      node,
      !is_float(dtype) && kernel.antialiases ? node.add_step(graph::Unary{graph::Unary::Kind::round}, {data}) : data,
      dtype);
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
  for (const char* of_one_mode : {"nearest_mode", "cubic_coeff_a", "exclude_outside", "antialias"})
    attributes.ignore(of_one_mode);
  const std::string mode = attributes.choice("mode", {"nearest", "linear", "cubic"});
  const std::string coordinates =
      attributes.text("coordinate_transformation_mode", node.opset < 11 ? "asymmetric" : "half_pixel");
  const std::vector<Resizing> axes = resizings_of(node, coordinates);
  const ValueId resized =
      mode == "nearest" ? nearest(node, axes, coordinates) : interpolated(node, axes, coordinates, mode == "cubic");
  return extrapolated(node, resized, axes, attributes.real("extrapolation_value", 0));
}

}  // namespace convmill::importer::onnx
