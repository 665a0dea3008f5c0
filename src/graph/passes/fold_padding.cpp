#include <map>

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
  Pad result{std::vector<int64_t>(to.size()), std::vector<int64_t>(to.size())};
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
    return Padded{graph.add(node.name, node.op, {input.core}),
                  {permuted(input.pad.before, transpose->axes), permuted(input.pad.after, transpose->axes)}};
  }
  if (!std::holds_alternative<Reshape>(node.op)) return std::nullopt;
  Shape shape = old.type(node.output).shape;
  const std::optional<Pad> pad = reshaped(input.pad, old.type(node.inputs[0]).shape, shape);
  if (!pad) return std::nullopt;
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] -= pad->before[axis] + pad->after[axis];
  return Padded{graph.add(node.name, Reshape{shape}, {input.core}), *pad};
}

bool is_spatial(const Pad& pad) { return pad.before[0] + pad.after[0] + pad.before[3] + pad.after[3] == 0; }

Conv2d with_padding(Conv2d conv, const Pad& pad) {
  conv.rows.pad_before += pad.before[1];
  conv.rows.pad_after += pad.after[1];
  conv.columns.pad_before += pad.before[2];
  conv.columns.pad_after += pad.after[2];
  return conv;
}

}  // namespace

Graph fold_padding(const Graph& graph) {
  Rewriter rewriter{graph};
  std::map<ValueId, Padded> padded;
  for (const Node& node : graph.nodes()) {
    std::vector<ValueId> inputs = rewriter.inputs_of(node);
    Op op = node.op;
    if (const auto* pad = std::get_if<Pad>(&node.op); pad != nullptr && pad->value == 0) {
      padded.emplace(node.output, Padded{inputs[0], *pad});
    } else if (padded.contains(node.inputs[0])) {
      const Padded& data = padded.at(node.inputs[0]);
      if (const auto* conv = std::get_if<Conv2d>(&node.op); conv != nullptr && is_spatial(data.pad)) {
        op = with_padding(*conv, data.pad);
        inputs[0] = data.core;
      } else if (const std::optional<Padded> carried = carry(graph, node, data, rewriter.graph())) {
        padded.emplace(node.output, *carried);
      }
    }
    rewriter.replace(node, std::move(op), std::move(inputs));
  }
  return rewriter.finish();
}

}  // namespace convmill::graph
