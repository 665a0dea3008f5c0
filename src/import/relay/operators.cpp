#include "import/relay/operators.h"

#include <algorithm>
#include <map>

#include "import/common/composites.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "import/common/windows.h"
#include "import/relay/windows.h"

namespace convmill::importer::relay {
namespace {

using Arithmetic = graph::Binary::Kind;
using PoolKind = graph::Pool2d::Kind;

/// `function` with its arguments after the node fixed.
template <auto function, auto... arguments>
auto with(Node& node) {
  return function(node, arguments...);
}

int axis_of(Node& node, int64_t fallback) {
  return normalize_axis(node.attributes.integer("axis", fallback), node.rank(node.input(0)));
}

std::optional<Shape> per_channel_shape(Node& node) { return Shape{node.shape(node.input(0))[axis_of(node, 1)]}; }

std::optional<Shape> dense_shape(Node& node) {
  const Shape data = node.shape(node.input(0));
  if (!node.attributes.has("units") || data.empty()) return std::nullopt;
  return Shape{node.attributes.integer("units"), data.back()};
}

ValueId fully_connected(Node& node) {
  const ValueId result = dense(node, node.input(0), {node.input(1)}, {}, node.out_element());
  const int64_t outputs = node.shape(result).back();
  if (const int64_t units = node.attributes.integer("units", outputs); units != outputs)
    throw refusal("units is {}, but the weights give {}", units, outputs);
  return result;
}

ValueId bias_add(Node& node) {
  const ValueId data = node.input(0), bias = node.input(1);
  const int axis = axis_of(node, 1);
  if (node.shape(bias) != per_channel_shape(node))
    throw refusal("the bias has the shape {}, but axis {} of the data has an extent of {}", to_string(node.shape(bias)),
                  axis, node.shape(data)[axis]);
  return binary(node, Arithmetic::add, data, aligned_at(node, bias, axis, node.rank(data)));
}

ValueId batch_normalization(Node& node) {
  BatchNorm norm{.mean = node.input(3), .variance = node.input(4), .epsilon = node.attributes.real("epsilon", 1e-5)};
  if (node.attributes.flag("scale", true)) norm.gamma = node.input(1);
  if (node.attributes.flag("center", true)) norm.beta = node.input(2);
  return batch_norm(node, node.input(0), axis_of(node, 1), norm);
}

ValueId arithmetic(Node& node, Arithmetic kind) { return binary(node, kind, node.input(0), node.input(1)); }

ValueId relu(Node& node) { return node.add(graph::Clamp{.low = 0}, {node.input(0)}); }

ValueId clip(Node& node) {
  const graph::Clamp range{static_cast<float>(node.attributes.real("a_min")),
                           static_cast<float>(node.attributes.real("a_max"))};
  return node.add(range, {node.input(0)});
}

ValueId cast_to(Node& node) { return cast(node, node.input(0), dtype_of(node.attributes.text("dtype"))); }

ValueId softmax(Node& node) { return node.add(graph::Softmax{axis_of(node, -1)}, {node.input(0)}); }

ValueId reduce_mean(Node& node) {
  std::vector<int64_t> axes = node.attributes.integers("axis");
  if (node.attributes.flag("exclude") || axes.empty()) axes = other_axes(axes, node.rank(node.input(0)));
  return reduce(node, std::nullopt, node.input(0), axes, node.attributes.flag("keepdims"));
}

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

ValueId reshape(Node& node) {
  if (!node.attributes.has("newshape")) throw refusal("the attribute newshape is missing");
  const Shape from = node.shape(node.input(0)), codes = node.attributes.integers("newshape");
  if (node.attributes.flag("allowzero") && std::ranges::count(codes, 0) > 0) throw refusal("the result is empty");
  return reshaped(node, infer_extent(from, expand_codes(from, codes)));
}

ValueId batch_flatten(Node& node) {
  return reshaped(node, flattened(node.shape(node.input(0)), std::min(node.rank(node.input(0)), 1)));
}

ValueId squeeze(Node& node) {
  return reshaped(node, squeezed(node.shape(node.input(0)), node.attributes.integers("axis")));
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
ValueId constant_pad(Node& node) {
  if (const std::string mode = node.attributes.text("pad_mode", "constant"); mode != "constant")
    throw refusal("the pad_mode {} is not supported", quote(mode));
  const std::optional<ValueId> value = node.optional_input(1);
  return pad(node, node.input(0), node.attributes.integers("pad_width"),
             value ? node.scalar(*value, "the padding value") : node.attributes.real("pad_value", 0));
}

ValueId identity(Node& node) { return node.input(0); }

ValueId dropout(Node& node) {
  node.attributes.ignore("rate");
  return node.input(0);
}

}  // namespace

DType dtype_of(std::string_view name) {
  const std::optional<DType> dtype = dtype_named(name);
  if (!dtype) throw refusal("the type {} is not supported", quote(name));
  return *dtype;
}

std::optional<graph::Element> Node::out_element() {
  const std::string name = attributes.text("out_dtype", "");
  return name.empty() ? std::nullopt : std::optional{graph::Element{dtype_of(name)}};
}

const Operator* find_operator(std::string_view name) {
  static const std::map<std::string_view, Operator> operators{
      {"add", {with<arithmetic, Arithmetic::add>, 2}},
      {"cast", {cast_to}},
      {"clip", {clip}},
      {"copy", {identity}},
      {"divide", {with<arithmetic, Arithmetic::divide>, 2}},
      {"expand_dims", {expand_dims}},
      {"layout_transform", {layout_transform}},
      {"maximum", {with<arithmetic, Arithmetic::maximum>, 2}},
      {"mean", {reduce_mean}},
      {"minimum", {with<arithmetic, Arithmetic::minimum>, 2}},
      {"multiply", {with<arithmetic, Arithmetic::multiply>, 2}},
      {"nn.adaptive_avg_pool2d", {with<adaptive_pool, PoolKind::average>}},
      {"nn.adaptive_max_pool2d", {with<adaptive_pool, PoolKind::max>}},
      {"nn.avg_pool1d", {with<pool, PoolKind::average, 1>}},
      {"nn.avg_pool2d", {with<pool, PoolKind::average, 2>}},
      {"nn.batch_flatten", {batch_flatten}},
      {"nn.batch_norm",
       {.translate = batch_normalization, .arguments = 5, .weight_shape = per_channel_shape, .fields = 3}},
      {"nn.bias_add", {bias_add, 2, per_channel_shape}},
      {"nn.conv1d", {with<conv, 1>, 2, with<kernel_shape, 1>}},
      {"nn.conv2d", {with<conv, 2>, 2, with<kernel_shape, 2>}},
      {"nn.dense", {fully_connected, 2, dense_shape}},
      {"nn.dropout", {.translate = dropout, .fields = 2}},
      {"nn.global_avg_pool2d", {with<pool_whole, PoolKind::average>}},
      {"nn.global_max_pool2d", {with<pool_whole, PoolKind::max>}},
      {"nn.max_pool1d", {with<pool, PoolKind::max, 1>}},
      {"nn.max_pool2d", {with<pool, PoolKind::max, 2>}},
      {"nn.pad", {constant_pad, 2}},
      {"nn.relu", {relu}},
      {"nn.softmax", {softmax}},
      {"reshape", {reshape}},
      {"squeeze", {squeeze}},
      {"subtract", {with<arithmetic, Arithmetic::subtract>, 2}},
      {"transpose", {transpose}},
  };
  const auto found = operators.find(name);
  return found == operators.end() ? nullptr : &found->second;
}

}  // namespace convmill::importer::relay
