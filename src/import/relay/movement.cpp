#include "import/relay/movement.h"

#include <algorithm>
#include <utility>

#include "import/common/composites.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "import/common/windows.h"

namespace convmill::importer::relay {
namespace {

ValueId reshaped(Node& node, const Shape& shape) { return node.add(graph::Reshape{shape}, {node.input(0)}); }

/// Expands the codes of `newshape`: 0 copies an extent, -2 copies the rest, -3 merges two and -4 splits one.
Shape expand_codes(const Shape& from, const std::vector<int64_t>& codes) {
  size_t source = 0;
  const auto next = [&] {
    if (source >= from.size()) throw refusal("newshape {} runs past the shape {}", to_string(codes), to_string(from));
    return from[source++];
  };
  Shape target;
  for (size_t k = 0; k < codes.size(); ++k) {
    if (codes[k] == 0) {
      target.push_back(next());
    } else if (codes[k] == -2) {
      while (source < from.size()) target.push_back(next());
    } else if (codes[k] == -3) {
      target.push_back(next());
      target.back() *= next();
    } else if (codes[k] == -4 && k + 2 < codes.size()) {
      const Shape parts = infer_extent({next()}, {codes[k + 1], codes[k + 2]});
      target.insert(target.end(), parts.begin(), parts.end());
      k += 2;
    } else {
      target.push_back(codes[k]);
      ++source;
    }
  }
  return target;
}

}  // namespace

ValueId concatenate(Node& node) { return concat(node, node.tuples[0], node.attributes.integer("axis", 0)); }

/// One integer is a number of equal parts, and a list has the places at which to cut.
ValueId split_up(Node& node) {
  const int axis = node.axis(0);
  const int64_t extent = node.shape(node.input(0))[axis];
  if (const auto* count = std::get_if<int64_t>(node.attributes.find("indices_or_sections"))) {
    if (*count < 1 || extent % *count != 0)
      throw refusal("an extent of {} does not split into {} parts", extent, *count);
    node.output_count = *count;
    return split(node, node.input(0), axis);
  }
  const auto* cuts = std::get_if<Shape>(node.attributes.find("indices_or_sections"));
  if (cuts == nullptr) throw refusal("indices_or_sections must be an integer or a list of them");
  Shape sizes = *cuts;
  sizes.push_back(extent);
  int64_t start = 0;
  for (int64_t& size : sizes) {
    if (size <= start) throw refusal("the indices must rise from above 0 to below {}", extent);
    size -= std::exchange(start, size);
  }
  node.output_count = std::ssize(sizes);
  return split(node, node.input(0), axis, sizes);
}

ValueId strided_slice(Node& node) {
  if (node.attributes.text("slice_mode", "end") != "end") throw refusal("only the slice_mode 'end' is supported");
  const Shape shape = node.shape(node.input(0)), starts = node.attributes.integers("begin");
  const Shape ends = node.attributes.integers("end", starts.size()), steps = node.attributes.integers("strides");
  const Shape axes = node.attributes.has("axes") ? node.attributes.integers("axes", starts.size()) : Shape{};
  std::map<int, Positions> kept;
  for (size_t k = 0; k < starts.size(); ++k) {
    const int axis = normalize_axis(axes.empty() ? static_cast<int64_t>(k) : axes[k], node.rank(node.input(0)));
    kept[axis] = slice_of(node, shape[axis], starts[k], ends[k], k < steps.size() ? steps[k] : 1);
  }
  return take(node, node.input(0), std::move(kept));
}

/// The mode `fast` promises that no index is out of range.
ValueId take_from(Node& node) {
  const bool clips = node.attributes.choice("mode", {"clip", "fast"}) == "clip";
  ValueId data = node.input(0);
  if (!node.attributes.has("axis")) data = node.reshape(data, {element_count(node.shape(data))});
  return take_indices(node, data, node.input(1), node.attributes.integer("axis", 0),
                      clips ? Indexing::clipped : Indexing::from_start, node.attributes.integer("batch_dims", 0));
}

ValueId tile_of(Node& node) { return tile(node, node.input(0), node.attributes.integers("reps")); }
ValueId reverse(Node& node) { return flip(node, node.input(0), {node.attributes.integer("axis")}); }

ValueId broadcast_to(Node& node) {
  node.attributes.ignore("dtype");
  return expand(node, node.input(0), node.attributes.integers("shape"));
}

ValueId reshape(Node& node) {
  if (!node.attributes.has("newshape")) throw refusal("the attribute newshape is missing");
  const Shape from = node.shape(node.input(0)), codes = node.attributes.integers("newshape");
  if (node.attributes.flag("allowzero") && std::ranges::count(codes, 0) > 0) throw refusal("the result is empty");
  return reshaped(node, infer_extent(from, expand_codes(from, codes)));
}

ValueId batch_flatten(Node& node) {
  return reshaped(node, flattened(node.shape(node.input(0)), std::min(node.rank(node.input(0)), 1)));
}

/// An empty list names no axis, and no list at all names every one that can go.
ValueId squeeze(Node& node) {
  const Shape shape = node.shape(node.input(0)), axes = node.attributes.integers("axis");
  return reshaped(node, axes.empty() && node.attributes.has("axis") ? shape : squeezed(shape, axes));
}

ValueId expand_dims(Node& node) {
  Shape shape = node.shape(node.input(0));
  const int axis = normalize_axis(node.attributes.integer("axis"), node.rank(node.input(0)) + 1);
  const int64_t count = node.attributes.integer("num_newaxis", 1);
  if (count < 0 || count > max_rank) throw refusal("num_newaxis is {}, but must be from 0 to {}", count, max_rank);
  shape.insert(shape.begin() + axis, count, 1);
  return reshaped(node, shape);
}

ValueId transpose(Node& node) {
  const ValueId data = node.input(0);
  return node.add(graph::Transpose{permutation(node.attributes.integers("axes"), node.rank(data))}, {data});
}

ValueId layout_transform(Node& node) {
  const graph::Transpose op{axes_between(node.attributes.text("src_layout"), node.attributes.text("dst_layout"))};
  return node.add(op, {node.input(0)});
}

/// Early versions of TVM give the value as an attribute.
ValueId pad_axes(Node& node) {
  if (const std::string mode = node.attributes.text("pad_mode", "constant"); mode != "constant") {
    if (mode != "edge" && mode != "reflect") throw refusal("the pad_mode {} is not supported", quote(mode));
    node.attributes.ignore("pad_value");
    return pad_from_data(node, node.input(0), node.attributes.integers("pad_width"),
                         mode == "edge" ? Border::edge : Border::reflect);
  }
  const std::optional<ValueId> value = node.optional_input(1);
  return pad(node, node.input(0), node.attributes.integers("pad_width"),
             value ? node.scalar(*value, "the padding value") : node.attributes.real("pad_value", 0));
}

}  // namespace convmill::importer::relay
