#include <cmath>
#include <map>
#include <numeric>
#include <optional>
#include <vector>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/strided.h"

namespace convmill::graph {
namespace {

/// A value of the old graph, seen as `pad` applied to `core`, a value of the new one.
struct Padded {
  ValueId core;
  Pad pad;
};

/// The same padding after a Reshape, if that only adds and removes axes of extent 1.
std::optional<Pad> reshaped(const Pad& pad, const Shape& from, const Shape& to) {
  Pad result{std::vector<int64_t>(to.size()), std::vector<int64_t>(to.size()), pad.value};
  size_t source = 0;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == 1) continue;
    while (from[source] == 1) ++source;
    if (from[source] != to[axis]) return std::nullopt;
    result.before[axis] = pad.before[source];
    result.after[axis] = pad.after[source];
    ++source;
  }
  return result;
}

/// Carries padding through the changes of layout that lie between a model's Pad and its convolution.
std::optional<Padded> carry(const Graph& old, const Node& node, const Padded& input, Graph& graph) {
  if (const auto* transpose = std::get_if<Transpose>(&node.op)) {
    return Padded{
        graph.add(node.name, node.op, {input.core}),
        {permuted(input.pad.before, transpose->axes), permuted(input.pad.after, transpose->axes), input.pad.value}};
  }
  if (!std::holds_alternative<Reshape>(node.op)) return std::nullopt;
  Shape shape = old.type(node.output).shape;
  const std::optional<Pad> pad = reshaped(input.pad, old.type(node.inputs[0]).shape, shape);
  if (!pad) return std::nullopt;
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] -= pad->before[axis] + pad->after[axis];
  return Padded{graph.add(node.name, Reshape{shape}, {input.core}), *pad};
}

bool pads_axis(const Pad& pad, size_t axis) { return pad.before[axis] + pad.after[axis] > 0; }

/// A Conv2d or a Pool2d, which also pads the rows and columns as the Pad did.
template <class Window>
Window with_padding(Window op, const Pad& pad) {
  op.rows.pad_before += pad.before[1];
  op.rows.pad_after += pad.after[1];
  op.columns.pad_before += pad.before[2];
  op.columns.pad_after += pad.after[2];
  return op;
}

/// Whether a tensor's type, or the Clamp that made it, shows that none of its elements is below a real number.
bool is_at_least(const Graph& graph, ValueId id, float least) {
  const TensorType& type = graph.type(id);
  if (type.quantization && least <= static_cast<float>(lowest(type.dtype) - type.zero_point()) * type.scale())
    return true;
  const Node* node = graph.producer(id);
  for (int moves = 0; moves < 4 && node != nullptr && is_any<Reshape, Transpose>(node->op); ++moves)
    node = graph.producer(node->inputs[0]);
  const auto* clamp = node != nullptr ? std::get_if<Clamp>(&node->op) : nullptr;
  return least == -INFINITY || (clamp != nullptr && clamp->low >= least);
}

/// The pool with the padding as its own, if that gives the same results. Each window must still meet the image.
std::optional<Pool2d> pool_of_padded(const Graph& graph, const Pool2d& pool, const Padded& data) {
  Pool2d result = with_padding(pool, data.pad);
  const auto meets_image = [](const Slide& slide, int64_t taps, int64_t overhang) {
    return slide.dilation == 1 && slide.pad_before < taps && slide.pad_after + overhang < taps;
  };
  if (pads_axis(data.pad, 0) || pads_axis(data.pad, 3) || !meets_image(result.rows, pool.height, pool.overhang[0]) ||
      !meets_image(result.columns, pool.width, pool.overhang[1]))
    return {};
  if (pool.kind == Pool2d::Kind::max)
    return is_at_least(graph, data.core, data.pad.value) ? std::optional{result} : std::nullopt;
  result.count_padding = true;
  const bool counts_all = pool.count_padding || !(pool.rows.pads() || pool.columns.pads());
  return data.pad.value == 0 && counts_all ? std::optional{result} : std::nullopt;
}

/// Leaves out the filter's weights for the channels that are padding.
ValueId without_padded_channels(Graph& graph, const Node& node, ValueId filter, const Pad& pad) {
  const int channels = std::get<Conv2d>(node.op).filter_layout.i;
  Gather kept;
  for (int axis = 0; axis < 4; ++axis) {
    const int64_t extent = graph.type(filter).shape[axis];
    std::vector<int64_t>& positions =
        kept.positions.emplace_back(axis == channels ? extent - pad.before[3] - pad.after[3] : extent);
    std::iota(positions.begin(), positions.end(), axis == channels ? pad.before[3] : 0);
  }
  return graph.add(node.name, kept, {filter});
}

/// Has a convolution or a pool read the data without its padding, if it can.
void fold_into(Graph& graph, const Node& node, const Padded& data, Op& op, std::vector<ValueId>& inputs) {
  if (const auto* pool = std::get_if<Pool2d>(&node.op)) {
    const std::optional<Pool2d> folded = pool_of_padded(graph, *pool, data);
    if (!folded) return;
    op = *folded;
  } else {
    const auto& conv = std::get<Conv2d>(node.op);
    const bool pads_channels = pads_axis(data.pad, 3);
    if (data.pad.value != 0 || pads_axis(data.pad, 0) ||
        (pads_channels && (conv.groups > 1 || !graph.value(inputs[1]).constant)))
      return;
    if (pads_channels) inputs[1] = without_padded_channels(graph, node, inputs[1], data.pad);
    op = with_padding(conv, data.pad);
  }
  inputs[0] = data.core;
}

}  // namespace

Graph fold_padding(const Graph& graph) {
  Rewriter rewriter{graph};
  std::map<ValueId, Padded> padded;
  for (const Node& node : graph.nodes()) {
    std::vector<ValueId> inputs = rewriter.inputs_of(node);
    Op op = node.op;
    if (const auto* pad = std::get_if<Pad>(&node.op)) {
      padded.emplace(node.output, Padded{inputs[0], *pad});
    } else if (padded.contains(node.inputs[0])) {
      const Padded& data = padded.at(node.inputs[0]);
      if (is_any<Conv2d, Pool2d>(node.op))
        fold_into(rewriter.graph(), node, data, op, inputs);
      else if (const std::optional<Padded> carried = carry(graph, node, data, rewriter.graph()))
        padded.emplace(node.output, *carried);
    }
    rewriter.replace(node, std::move(op), std::move(inputs));
  }
  return rewriter.finish();
}

}  // namespace convmill::graph
