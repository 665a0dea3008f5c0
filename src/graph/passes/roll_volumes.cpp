#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/layers.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"

namespace convmill::graph {
namespace {

/// Builds the loop in which a layer makes its images, one part of them in each step.
class Roller {
 public:
  Roller(const Graph& old, Rewriter& rewriter, int64_t steps) : old_{old}, rewriter_{rewriter}, steps_{steps} {}

  ValueId add_loop(const Layer& layer, const Node& unfolding, bool may_slide) {
    const std::string& name = layer.head().name;
    Graph& graph = rewriter_.graph();
    inputs_ = {graph.add_constant(name, Array{DType::int32, {}})};
    step_ = body_.add_input(name, {{DType::int32}, {}});
    Unfold part = std::get<Unfold>(unfolding.op);
    part.parts = steps_;
    part.may_slide = may_slide;
    const ValueId data = layer.head().inputs[0];
    Shape seen = old_.type(data).shape;
    seen[0] /= steps_;
    images_[data] = body_.add(unfolding.name, Reshape{seen},
                              {body_.add(unfolding.name, part, {whole(unfolding.inputs[0]), step_})});
    for (const Node& node : layer.nodes) {
      std::vector<ValueId> operands;
      for (const ValueId input : node.inputs) {
        if (!images_.contains(input)) images_[input] = is_any<Conv2d>(node.op) ? whole(input) : own_part(input);
        operands.push_back(images_.at(input));
      }
      images_[node.output] = body_.add(node.name, node.op, operands, old_.type(node.output));
    }
    body_.add_output(name, images_.at(layer.output()));
    const Loop loop{std::make_shared<Graph>(std::move(body_)), steps_};
    const TensorType& result = old_.type(layer.output());
    return graph.add(name, LoopResult{.shape = result.shape}, {graph.add(name, loop, inputs_)}, result);
  }

 private:
  ValueId whole(ValueId id) {
    const Value& value = old_.value(id);
    if (value.constant) return body_.add_constant(value.name, *value.constant, value.type.quantization);
    inputs_.push_back(rewriter_.get(id));
    return body_.add_input(value.name, value.type);
  }

  /// What one step needs of an operand, such as a residual.
  ValueId own_part(ValueId id) {
    Shape shape = old_.type(id).shape;
    if (shape[0] == 1) return whole(id);
    const std::string& name = old_.value(id).name;
    shape[0] /= steps_;
    const ValueId parts = body_.add(name, Reshape{{1, 1, steps_, element_count(shape)}}, {whole(id)});
    const ValueId index = body_.add(name, Reshape{{1, 1}}, {step_});
    return body_.add(name, Reshape{shape}, {body_.add(name, Take{}, {parts, index})});
  }

  const Graph& old_;
  Rewriter& rewriter_;
  int64_t steps_;
  Graph body_;
  ValueId step_ = 0;
  std::vector<ValueId> inputs_;
  std::map<ValueId, ValueId> images_;
};

/// The fewest equal parts of these images that each have at most so many bytes, or else one for each.
int64_t parts_within(const TensorType& images, int64_t bytes) {
  int64_t parts = 1;
  while (parts < images.shape[0] && (images.shape[0] % parts != 0 || images.bytes() / parts > bytes)) ++parts;
  return parts;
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
    if (const int64_t steps = parts_within(graph.type(unfolding.output), bytes); steps > 1)
      rewriter.set(node.output, Roller{graph, rewriter, steps}.add_loop(layer, unfolding, bytes == 0));
  }
  return separate_outputs(prune(rewriter.finish()));
}

}  // namespace convmill::graph
