#include "import/relay/resize.h"

#include <cmath>

#include "import/common/composites.h"
#include "import/common/refusal.h"
#include "import/common/volumes.h"
#include "import/relay/layouts.h"
#include "support/text.h"

namespace convmill::importer::relay {
namespace {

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

ValueId resized_to_nearest(Node& node, ValueId image, const std::vector<Resizing>& axes, std::string_view coordinates,
                           std::string_view rounding) {
  std::map<int, Positions> sources;
  for (int k = 0; k < std::ssize(axes); ++k) sources[1 + k] = tvm_nearest(node, axes[k], coordinates, rounding);
  return take(node, image, std::move(sources));
}

ValueId resized_linearly(Node& node, ValueId image, const std::vector<Resizing>& axes, std::string_view coordinates) {
  return axes.size() == 3 ? trilinear(node, image, axes, coordinates)
                          : bilinear(node, image, axes[0], axes[1], coordinates);
}

}  // namespace

/// TVM rounds the new extents with ties to even.
ValueId upsampling(Node& node, size_t dimensions) {
  const bool is_linear =
      node.attributes.choice("method", {"nearest_neighbor", dimensions == 3 ? "trilinear" : "bilinear"}) !=
      "nearest_neighbor";
  const std::string coordinates =
      dimensions == 3
          ? node.attributes.choice("coordinate_transformation_mode", {"half_pixel", "align_corners", "asymmetric"})
      : node.attributes.flag("align_corners") ? "align_corners"
                                              : "asymmetric";
  return on_image(node, "layout", dimensions, [&](ValueId image) {
    std::vector<Resizing> axes;
    for (const char letter : lower_case(in_dimensions("HW", dimensions))) {
      const std::string attribute = fmt::format("scale_{}", letter);
      const int64_t extent = node.shape(image)[1 + axes.size()];
      const double scale = round_to(DType::float32, node.attributes.real(attribute, 1));
      const double outputs = std::nearbyint(round_to(DType::float32, static_cast<double>(extent) * scale));
      if (!(outputs >= 1 && outputs <= max_tensor_bytes)) throw refusal("{} gives an extent of {}", attribute, outputs);
      axes.push_back({extent, static_cast<int64_t>(outputs)});
    }
    return is_linear ? resized_linearly(node, image, axes, coordinates)
                     : resized_to_nearest(node, image, axes, coordinates, "");
  });
}

ValueId resize(Node& node, size_t dimensions) {
  Attributes& attributes = node.attributes;
  const std::string method = attributes.choice("method", {"linear", "nearest_neighbor", "cubic"});
  const std::string coordinates =
      attributes.choice("coordinate_transformation_mode",
                        {"half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "align_corners", "asymmetric"});
  const std::string rounding = attributes.text("rounding_method", "round");
  const ResizeKernel kernel{attributes.real("cubic_alpha", -0.5)};
  if (attributes.flag("cubic_exclude") && method == "cubic") throw refusal("cubic_exclude is not supported");
  for (const auto* unused : {"roi", "extrapolation_value"}) attributes.ignore(unused);
  const Shape size = attributes.integers("size", dimensions);
  check_shape("", size, DType::int8);
  const DType dtype = node.out_element().value_or(graph::Element{node.dtype(node.input(0))}).dtype;
  return on_image(node, "layout", dimensions, [&](ValueId image) {
    std::vector<Resizing> axes;
    for (const int64_t outputs : size) axes.push_back({node.shape(image)[1 + axes.size()], outputs});
    if (method == "nearest_neighbor")
      return cast(node, resized_to_nearest(node, image, axes, coordinates, rounding), dtype);
    image = cast(node, image, DType::float32);
    if (method == "linear") return cast(node, resized_linearly(node, image, axes, coordinates), dtype);
    for (int k = 0; k < std::ssize(axes); ++k)
      image = interpolate_along(node, image, 1 + k, axes[k], coordinates, kernel);
    return cast(node, image, dtype);
  });
}

}  // namespace convmill::importer::relay
