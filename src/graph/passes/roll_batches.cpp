#include <algorithm>
#include <span>

#include "graph/passes/passes.h"
#include "graph/passes/roller.h"
#include "graph/strided.h"
#include "support/overloaded.h"

namespace convmill::graph {
namespace {

/// Whether each index along the first axis of a node's result needs only the same index of its inputs.
bool keeps_first_axis(const Graph& graph, const Node& node, int64_t samples) {
  const auto has_samples = [&](ValueId id) {
    const TensorType& type = graph.type(id);
    return type.shape.size() > 1 && type.shape.size() < max_rank && type.shape[0] == samples && !type.per_channel();
  };
  if (!has_samples(node.output)) return false;
  if (is_elementwise(node.op))
    return std::ranges::all_of(node.inputs,
                               [&](ValueId id) { return has_samples(id) || graph.type(id).shape[0] == 1; });
  return has_samples(node.inputs[0]) &&
         std::visit(
             Overloaded{
                 [&](const Conv2d&) {
                   return std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                                      [&](ValueId id) { return graph.value(id).constant.has_value(); });
                 },
                 [&](const Concat& concat) { return concat.axis > 0 && std::ranges::all_of(node.inputs, has_samples); },
                 [](const Gather& gather) { return common_step(gather.positions[0]) == 1; },
                 [](const Pad& pad) { return pad.before[0] == 0 && pad.after[0] == 0; },
                 [](const Softmax& softmax) { return softmax.axis > 0; },
                 [](const Transpose& transpose) { return transpose.axes[0] == 0; },
                 [&](const auto&) { return is_any<Pool2d, Bilinear, Mean, Reduction, Reshape>(node.op); }},
             node.op);
}

/// The same operator on fewer samples.
Op for_samples(Op op, int64_t samples) {
  if (auto* reshape = std::get_if<Reshape>(&op)) reshape->shape[0] = samples;
  if (auto* gather = std::get_if<Gather>(&op)) gather->positions[0].resize(samples);
  return op;
}

/// The nodes of one loop, which start with the first of these: up to the last that reads a large tensor, and the
/// elementwise ones after that, which may be part of its layer.
std::span<const Node> nodes_of_loop(const Graph& graph, std::span<const Node> nodes, int64_t bytes) {
  const TensorType& start = graph.type(nodes[0].output);
  if (start.shape.empty() || start.shape[0] == 1 || start.bytes() <= bytes) return {};
  const auto is_large = [&](ValueId id) { return !graph.value(id).constant && graph.type(id).bytes() > bytes; };
  size_t count = 0;
  for (size_t k = 0; k < nodes.size() && keeps_first_axis(graph, nodes[k], start.shape[0]); ++k) {
    if (is_large(nodes[k].output) || std::ranges::any_of(nodes[k].inputs, is_large) ||
        (k == count && is_elementwise(nodes[k].op)))
      count = k + 1;
  }
  return nodes.first(count);
}

}  // namespace

Graph roll_batches(const Graph& graph, int64_t bytes) {
  // Each loop copies what enters and leaves it, which a few layers would not make up for.
  constexpr int64_t least_convolutions = 3;
  std::vector<ValueId> last_use(graph.values().size());
  for (const Node& node : graph.nodes())
    for (const ValueId input : node.inputs) last_use[input] = node.output;
  for (const Port& output : graph.outputs()) last_use[output.value] = static_cast<ValueId>(last_use.size());

  Rewriter rewriter{graph};
  for (std::span<const Node> rest = graph.nodes(); !rest.empty();) {
    const std::span<const Node> nodes = nodes_of_loop(graph, rest, bytes);
    const std::span<const Node> taken = rest.first(std::max<size_t>(nodes.size(), 1));
    rest = rest.subspan(taken.size());
    if (std::ranges::count_if(nodes, is_any<Conv2d>, &Node::op) < least_convolutions) {
      for (const Node& node : taken) rewriter.copy(node);
      continue;
    }
    int64_t steps = 1;
    for (const Node& node : nodes) steps = std::max(steps, parts_within(graph.type(node.output), bytes));
    Roller roller{graph, rewriter, nodes.front().name, steps};
    std::vector<ValueId> results;
    for (const Node& node : nodes) {
      roller.add(node, for_samples(node.op, graph.type(node.output).shape[0] / steps));
      if (last_use[node.output] > nodes.back().output) results.push_back(node.output);
    }
    roller.finish(results);
  }
  return separate_outputs(rewriter.finish());
}

}  // namespace convmill::graph
