#include "import/onnx/movement.h"

#include <algorithm>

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

}  // namespace

ValueId reshape(Node& node) {
  const Shape from = node.shape(node.input(0));
  Shape target = node.moved_integers("shape", 1);
  const bool zero_copies = !node.attributes.flag("allowzero");
  for (size_t axis = 0; axis < std::min(from.size(), target.size()); ++axis)
    if (target[axis] == 0 && zero_copies) target[axis] = from[axis];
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
  if (mode != "constant") {
    node.attributes.ignore("value");
    return pad_from_data(node, node.input(0), pairs, border_of(mode));
  }
  std::vector<int64_t> crops = pairs;
  for (size_t k = 0; k < pairs.size(); ++k) (pairs[k] < 0 ? pairs : crops)[k] = 0;
  const ValueId padded = pad(node, node.input(0), pairs, node.moved_scalar("value", 2, 0));
  return crops == Shape(crops.size()) ? padded : pad_from_data(node, padded, crops, Border::edge);
}

ValueId gather(Node& node) {
  return take_indices(node, node.any_input(0), node.any_input(1), node.attributes.integer("axis", 0),
                      Indexing::from_either_end);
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
    // Unlike Python, ONNX keeps the start inside the axis when it steps backwards too.
    const int64_t extent = node.shape(data)[axis];
    kept[axis] = slice_of(node, extent, std::max(starts[k], -extent), ends[k], steps.empty() ? 1 : steps[k]);
  }
  return take(node, data, std::move(kept));
}

ValueId concat_all(Node& node) { return concat(node, node.all_inputs(), node.attributes.integer("axis")); }

ValueId split_all(Node& node) {
  if (const int64_t stated = node.attributes.integer("num_outputs", node.output_count); stated != node.output_count)
    throw refusal("num_outputs is {}, but it has {} outputs", stated, node.output_count);
  return split(node, node.input(0), node.attributes.integer("axis", 0),
               node.optional_input(1) ? node.long_list(1, "split") : node.attributes.long_list("split"));
}

ValueId expand_to(Node& node) { return expand(node, node.input(0), node.integers(1, "the shape")); }

ValueId to_space(Node& node) {
  const ValueId image = to_nhwc(node, node.input(0), "NCHW");
  const bool channel_major = node.attributes.choice("mode", {"DCR", "CRD"}) == "CRD";
  return from_nhwc(node, depth_to_space(node, image, node.attributes.integer("blocksize"), channel_major), "NCHW");
}

ValueId to_depth(Node& node) {
  const ValueId image = to_nhwc(node, node.input(0), "NCHW");
  const bool channel_major = node.attributes.choice("mode", {"DCR", "CRD"}) == "CRD";
  return from_nhwc(node, space_to_depth(node, image, node.attributes.integer("blocksize"), channel_major), "NCHW");
}

ValueId tile_of(Node& node) { return tile(node, node.input(0), node.integers(1, "the repeats")); }

}  // namespace convmill::importer::onnx
