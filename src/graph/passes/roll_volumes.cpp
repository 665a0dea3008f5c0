#include <algorithm>
#include <map>

#include "graph/layers.h"
#include "graph/passes/passes.h"
#include "graph/passes/roller.h"

namespace convmill::graph {
namespace {

/// Adds the loop in which a layer makes its images, one part of them in each step.
void roll_layer(const Graph& old, Rewriter& rewriter, const Layer& layer, const Node& unfolding, const Unfold& part) {
  Roller roller{old, rewriter, layer.head().name, part.parts};
  const ValueId data = layer.head().inputs[0];
  Shape seen = old.type(data).shape;
  seen[0] /= part.parts;
  const ValueId images = roller.body().add(unfolding.name, part, {roller.whole(unfolding.inputs[0]), roller.step()});
  roller.set_part(data, roller.body().add(unfolding.name, Reshape{seen}, {images}));
  for (const Node& node : layer.nodes) roller.add(node, node.op);
  roller.finish({layer.output()});
}

}  // namespace

Graph roll_volumes(const Graph& graph, int64_t bytes) {
  if (std::ranges::none_of(graph.nodes(), is_any<Unfold>, &Node::op)) return graph;
  const Layering layering = group_layers(graph);
  std::map<ValueId, const Layer*> rolled;
  for (const Layer& layer : layering.layers) {
    const ValueId data = layer.head().inputs[0];
    const Node* before = graph.producer(graph.unshaped(data));
    if (is_any<Conv2d, Pool2d>(layer.head().op) && before != nullptr && is_any<Unfold>(before->op) &&
        graph.type(data).shape[0] == graph.type(before->output).shape[0])
      rolled[layer.output()] = &layer;
  }
  Rewriter rewriter{graph};
  for (const Node& node : graph.nodes()) {
    rewriter.copy(node);
    if (!rolled.contains(node.output)) continue;
    const Layer& layer = *rolled.at(node.output);
    const Node& unfolding = *graph.producer(graph.unshaped(layer.head().inputs[0]));
    Unfold part = std::get<Unfold>(unfolding.op);
    part.parts = parts_within(graph.type(unfolding.output), bytes);
    part.may_slide = bytes == 0;
    if (part.parts > 1) roll_layer(graph, rewriter, layer, unfolding, part);
  }
  return separate_outputs(prune(rewriter.finish()));
}

}  // namespace convmill::graph
