#include "import/onnx/movement.h"

#include <algorithm>
#include <cmath>

#include "import/common/composites.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "import/common/windows.h"

namespace convmill::importer::onnx {
namespace {

ValueId reshaped(Node& node, const Shape& shape) { return node.add(graph::Reshape{shape}, {node.input(0)}); }

Border border_of(const std::string& mode) {
  if (mode == "edge") return Border::edge;
  if (mode == "wrap") return Border::wrap;
  if (mode == "reflect") return Border::reflect;
  throw refusal("the mode {} is not supported", quote(mode));
}

/// One axis of a resize.
struct Resizing {
  int64_t extent, outputs;
  float scale;

  bool changes() const { return outputs != extent || scale != 1; }

  /// Where in the input an output lies.
  float place(int64_t output, std::string_view mode) const {
    const auto k = static_cast<float>(output), from = static_cast<float>(extent), to = static_cast<float>(outputs);
    const float centred = (k + 0.5F) / scale - 0.5F;
    if (mode == "half_pixel") return centred;
    if (mode == "pytorch_half_pixel") return outputs > 1 ? centred : 0;
    if (mode == "half_pixel_symmetric") return (from - to / scale) / 2 + centred;
    if (mode == "tf_half_pixel_for_nn") return (k + 0.5F) / scale;
    if (mode == "align_corners") return outputs > 1 ? k * (from - 1) / (to - 1) : 0;
    if (mode == "asymmetric") return k / scale;
    throw refusal("the coordinate_transformation_mode {} is not supported", quote(mode));
  }
};

/// The scales are an attribute up to opset 8, input 1 up to opset 10, and then input 2.
std::vector<double> scales_of(Node& node) {
  if (const auto* listed = std::get_if<std::vector<double>>(node.attributes.find("scales"))) return *listed;
  const Array given = node.constant_input(node.inputs.size() > 2 ? 2 : 1, "the scales");
  std::vector<double> scales(std::min(given.size(), max_rank + 1));
  for (int64_t k = 0; k < std::ssize(scales); ++k) scales[k] = given.real(k);
  return scales;
}

std::vector<Resizing> resizings_of(Node& node) {
  const int rank = node.rank(node.input(0));
  std::vector<Resizing> all;
  for (const int64_t extent : node.shape(node.input(0))) all.push_back({extent, extent, 1});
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
    along.scale = static_cast<float>(sizes.empty() ? wanted[k] : outputs / extent);
  }
  return all;
}

float rounded(float place, std::string_view mode) {
  if (mode == "round_prefer_floor") return std::ceil(place - 0.5F);
  if (mode == "round_prefer_ceil") return std::floor(place + 0.5F);
  if (mode == "floor") return std::floor(place);
  if (mode == "ceil") return std::ceil(place);
  throw refusal("there is no nearest_mode {}", quote(mode));
}

ValueId nearest(Node& node, const std::vector<Resizing>& axes, std::string_view coordinates) {
  std::map<int, Positions> sources;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    const Resizing& along = axes[axis];
    if (!along.changes()) continue;
    const std::string mode = node.attributes.text("nearest_mode", node.opset >= 11  ? "round_prefer_floor"
                                                                  : along.scale < 1 ? "ceil"
                                                                                    : "floor");
    sources[axis] = positions_of(node, along.outputs, [&](int64_t k) {
      return std::clamp<int64_t>(std::llround(rounded(along.place(k, coordinates), mode)), 0, along.extent - 1);
    });
  }
  return take(node, node.input(0), std::move(sources));
}

ValueId linear(Node& node, const std::vector<Resizing>& axes, std::string_view coordinates) {
  const std::string_view layout = axes.size() == 3 ? "NCW" : axes.size() == 4 && axes[1].changes() ? "NHWC" : "NCHW";
  const ValueId image = to_nhwc(node, node.input(0), layout);
  if (axes[0].changes() || axes[layout.find('C')].changes())
    throw refusal("only the rows and columns of an image can be interpolated");
  const auto places = [&](char letter) {
    const Resizing along = layout.find(letter) < axes.size() ? axes[layout.find(letter)] : Resizing{1, 1, 1};
    node.budget().spend(along.outputs * size_of(DType::float32));
    std::vector<float> result(along.outputs);
    for (int64_t k = 0; k < along.outputs; ++k)
      result[k] = std::clamp(along.place(k, coordinates), 0.0F, static_cast<float>(along.extent - 1));
    return result;
  };
  return from_nhwc(node, node.add(graph::Bilinear{places('H'), places('W')}, {image}), layout);
}

}  // namespace

ValueId reshape(Node& node) {
  const Shape from = node.shape(node.input(0));
  Shape target = node.moved_integers("shape", 1);
  for (size_t axis = 0; axis < std::min(from.size(), target.size()); ++axis)
    if (target[axis] == 0 && !node.attributes.flag("allowzero")) target[axis] = from[axis];
  return reshaped(node, infer_extent(from, target));
}

ValueId flatten(Node& node) {
  const int rank = node.rank(node.input(0));
  const int64_t axis = node.attributes.integer("axis", 1);
  return reshaped(node, flattened(node.shape(node.input(0)), axis == rank ? rank : normalize_axis(axis, rank)));
}

ValueId squeeze(Node& node) {
  return reshaped(node, squeezed(node.shape(node.input(0)), node.moved_integers("axes", 1)));
}

ValueId unsqueeze(Node& node) {
  return reshaped(node, unsqueezed(node.shape(node.input(0)), node.moved_integers("axes", 1)));
}

ValueId transpose(Node& node) {
  const ValueId data = node.input(0);
  return node.add(graph::Transpose{permutation(node.attributes.integers("perm"), node.rank(data))}, {data});
}

ValueId pad_axes(Node& node) {
  const int rank = node.rank(node.input(0));
  const std::vector<int64_t> pads = node.moved_integers("pads", 1);
  const std::vector<int> axes =
      normalize_axes(node.optional_input(3) ? node.integers(3, "axes") : other_axes({}, rank), rank);
  if (pads.size() != 2 * axes.size()) throw refusal("pads has {} values, but needs {}", pads.size(), 2 * axes.size());
  std::vector<int64_t> pairs(size_t{2} * rank);
  for (size_t k = 0; k < pads.size(); ++k) pairs[size_t{2} * axes[k % axes.size()] + k / axes.size()] = pads[k];
  const std::string mode = node.attributes.text("mode", "constant");
  if (mode != "constant") return pad_from_data(node, node.input(0), pairs, border_of(mode));
  std::vector<int64_t> crops = pairs;
  for (size_t k = 0; k < pairs.size(); ++k) (pairs[k] < 0 ? pairs : crops)[k] = 0;
  const ValueId padded = pad(node, node.input(0), pairs, node.moved_scalar("value", 2, 0));
  return crops == Shape(crops.size()) ? padded : pad_from_data(node, padded, crops, Border::edge);
}

ValueId gather(Node& node) {
  return take_indices(node, node.any_input(0), node.any_input(1), node.attributes.integer("axis", 0));
}

ValueId slice(Node& node) {
  const ValueId data = node.any_input(0);
  const std::vector<int64_t> starts = node.moved_integers("starts", 1), ends = node.moved_integers("ends", 2),
                             axes = node.moved_integers("axes", 3), steps = node.moved_integers("steps", 4);
  const auto fits = [&](const std::vector<int64_t>& list) { return list.empty() || list.size() == starts.size(); };
  if (ends.size() != starts.size() || !fits(axes) || !fits(steps))
    throw refusal("starts, ends, axes and steps differ in length");
  std::map<int, Positions> kept;
  for (int k = 0; k < std::ssize(starts); ++k) {
    const int axis = normalize_axis(axes.empty() ? k : axes[k], node.rank(data));
    kept[axis] = slice_of(node, node.shape(data)[axis], starts[k], ends[k], steps.empty() ? 1 : steps[k]);
  }
  return take(node, data, std::move(kept));
}

ValueId concat_all(Node& node) { return concat(node, node.all_inputs(), node.attributes.integer("axis")); }

ValueId split_all(Node& node) {
  return split(node, node.input(0), node.attributes.integer("axis", 0), node.moved_integers("split", 1));
}

ValueId expand_to(Node& node) { return expand(node, node.input(0), node.integers(1, "the shape")); }

ValueId to_space(Node& node) {
  const ValueId image = to_nhwc(node, node.input(0), "NCHW");
  const bool channel_major = node.attributes.text("mode", "DCR") == "CRD";
  return from_nhwc(node, depth_to_space(node, image, node.attributes.integer("blocksize"), channel_major), "NCHW");
}

ValueId to_depth(Node& node) {
  const ValueId image = to_nhwc(node, node.input(0), "NCHW");
  return from_nhwc(node, space_to_depth(node, image, node.attributes.integer("blocksize")), "NCHW");
}

ValueId resize(Node& node) {
  if (node.attributes.flag("antialias")) throw refusal("antialias is not supported");
  if (node.attributes.text("keep_aspect_ratio_policy", "stretch") != "stretch")
    throw refusal("keep_aspect_ratio_policy is not supported");
  const std::string mode = node.attributes.text("mode", "nearest");
  const std::string coordinates =
      node.attributes.text("coordinate_transformation_mode", node.opset < 11 ? "asymmetric" : "half_pixel");
  if (mode != "nearest" && mode != "linear") throw refusal("the mode {} is not supported", quote(mode));
  return (mode == "nearest" ? nearest : linear)(node, resizings_of(node), coordinates);
}

}  // namespace convmill::importer::onnx
