#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/strided.h"

namespace convmill::graph {
namespace {

/// The Transpose of the axes that a dense layer's input channels were flattened from, and its input.
struct Flattening {
  ValueId source;
  /// The flattened axes alone, after a leading one that stays in place.
  std::vector<int> axes;
  Shape extents;
};

template <class Kind>
bool is(const Node* node) {
  return node != nullptr && std::holds_alternative<Kind>(node->op);
}

std::optional<Flattening> find_flattening(const Graph& graph, const Node& node,
                                          const std::vector<const Node*>& made_by) {
  const auto* conv = std::get_if<Conv2d>(&node.op);
  if (conv == nullptr || !graph.value(node.inputs[1]).constant || !is<Reshape>(made_by[node.inputs[0]]))
    return std::nullopt;
  const Node* transpose = made_by[made_by[node.inputs[0]]->inputs[0]];
  const int64_t channels = graph.type(node.inputs[0]).shape[3], outputs = graph.type(node.output).shape[3];
  const bool dense = conv->groups == 1 && element_count(graph.type(node.inputs[1]).shape) == channels * outputs;
  if (!dense || !is<Transpose>(transpose)) return std::nullopt;

  const std::vector<int>& axes = std::get<Transpose>(transpose->op).axes;
  const Shape& shape = graph.type(transpose->output).shape;
  const int rank = static_cast<int>(axes.size());
  int kept = 0;
  while (kept < rank && axes[kept] == kept && element_count({shape.begin() + kept, shape.end()}) != channels) ++kept;
  if (element_count({shape.begin() + kept, shape.end()}) != channels || rank - kept == max_rank) return std::nullopt;
  Flattening flattening{transpose->inputs[0], {0}, {outputs}};
  for (int axis = kept; axis < rank; ++axis) {
    flattening.axes.push_back(axes[axis] - kept + 1);
    flattening.extents.push_back(shape[axis]);
  }
  return flattening;
}

/// The filter in OHWI, with its input channels in the order that they had before the Transpose.
ValueId reordered(Graph& graph, ValueId filter, FilterLayout layout, const Flattening& flattening) {
  const std::string name = graph.value(filter).name;
  filter = graph.add(name, Transpose{{layout.o, layout.h, layout.w, layout.i}}, {filter});
  const Shape shape = graph.type(filter).shape;
  filter = graph.add(name, Reshape{flattening.extents}, {filter});
  filter = graph.add(name, Transpose{inverse(flattening.axes)}, {filter});
  return graph.add(name, Reshape{shape}, {filter});
}

}  // namespace

Graph fold_flattening(const Graph& graph) {
  Rewriter rewriter{graph};
  const std::vector<const Node*> made_by = producers(graph);
  for (const Node& node : graph.nodes()) {
    const std::optional<Flattening> flattening = find_flattening(graph, node, made_by);
    if (!flattening) {
      rewriter.copy(node);
      continue;
    }
    Conv2d conv = std::get<Conv2d>(node.op);
    const Node& reshape = *made_by[node.inputs[0]];
    std::vector<ValueId> inputs = rewriter.inputs_of(node);
    inputs[0] = rewriter.graph().add(reshape.name, reshape.op, {rewriter.get(flattening->source)});
    inputs[1] = reordered(rewriter.graph(), inputs[1], conv.filter_layout, *flattening);
    conv.filter_layout = ohwi;
    rewriter.replace(node, conv, std::move(inputs));
  }
  return rewriter.finish();
}

}  // namespace convmill::graph
