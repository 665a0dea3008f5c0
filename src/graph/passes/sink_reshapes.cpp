#include <algorithm>
#include <map>
#include <tuple>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"

namespace convmill::graph {
namespace {

/// The shape that broadcasts to `to` as `operand` does to `from`, if there is one. `to` is a reshaping of `from`.
std::optional<Shape> rebroadcast(const Shape& operand, const Shape& from, const Shape& to) {
  struct Run {
    int64_t extent;
    bool repeated;
  };
  std::vector<Run> runs;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) continue;
    const bool repeated = operand[axis] == 1;
    if (runs.empty() || runs.back().repeated != repeated) runs.push_back({1, repeated});
    runs.back().extent *= from[axis];
  }
  Shape shape = to;
  auto run = runs.begin();
  for (int64_t& extent : shape) {
    if (extent == 1) continue;
    if (run->extent % extent != 0) return std::nullopt;
    run->extent /= extent;
    if (run->repeated) extent = 1;
    if (run->extent == 1) ++run;
  }
  return shape;
}

/// A value of the old graph, seen as a Reshape, not yet made, of a value of the new one.
struct PendingReshape {
  ValueId base;
  std::string name;
};

class ReshapeSinker {
 public:
  explicit ReshapeSinker(const Graph& old) : old_{old}, rewriter_{old}, after_window_{after_window(old)} {}

  Graph run() {
    for (const Node& node : old_.nodes()) {
      if (std::holds_alternative<Reshape>(node.op)) {
        pending_[node.output] = {view(node.inputs[0]).base, node.name};
      } else if (!(is_elementwise(node.op) ? sink_below(node) : sink_below_softmax(node))) {
        for (const ValueId input : node.inputs) settle(input);
        rewriter_.copy(node);
      }
    }
    for (const Port& output : old_.outputs()) settle(output.value);
    return rewriter_.finish();
  }

 private:
  /// Makes an elementwise node in the shape that its leading input had before any Reshape, if that can be done.
  bool sink_below(const Node& node) {
    const TensorType& result = old_.type(node.output);
    const ValueId leader = std::ranges::max(node.inputs, {}, [&](ValueId input) {
      return std::tuple<bool, bool, bool>{old_.type(input).shape == result.shape, after_window_[input],
                                          pending_.contains(input)};
    });
    if (old_.type(leader).shape != result.shape) return false;
    PendingReshape lead = view(leader);
    const Shape shape = rewriter_.graph().type(lead.base).shape;
    std::vector<ValueId> inputs;
    for (const ValueId input : node.inputs) {
      const std::optional<Shape> wanted = rebroadcast(old_.type(input).shape, result.shape, shape);
      if (!wanted) return false;
      inputs.push_back(in_shape(input, *wanted));
    }
    lead.base = rewriter_.graph().add(node.name, node.op, inputs, result);
    pending_[node.output] = lead;
    return true;
  }

  /// The same for a softmax along the last axis, if the Reshape keeps that.
  bool sink_below_softmax(const Node& node) {
    const auto* softmax = std::get_if<Softmax>(&node.op);
    const TensorType& result = old_.type(node.output);
    if (softmax == nullptr || softmax->axis + 1 != std::ssize(result.shape) || !pending_.contains(node.inputs[0]))
      return false;
    PendingReshape lead = view(node.inputs[0]);
    const Shape shape = rewriter_.graph().type(lead.base).shape;
    if (shape.empty() || shape.back() != result.shape.back()) return false;
    const Softmax moved{.axis = static_cast<int>(shape.size()) - 1, .beta = softmax->beta};
    lead.base = rewriter_.graph().add(node.name, moved, {lead.base}, result);
    pending_[node.output] = lead;
    return true;
  }

  PendingReshape view(ValueId id) {
    return pending_.contains(id) ? pending_.at(id) : PendingReshape{rewriter_.get(id), old_.value(id).name};
  }

  void settle(ValueId id) {
    if (!rewriter_.has(id)) rewriter_.set(id, in_shape(id, old_.type(id).shape));
  }

  ValueId in_shape(ValueId id, const Shape& shape) {
    const PendingReshape from = view(id);
    Graph& graph = rewriter_.graph();
    return graph.type(from.base).shape == shape ? from.base : graph.add(from.name, Reshape{shape}, {from.base});
  }

  const Graph& old_;
  Rewriter rewriter_;
  std::vector<bool> after_window_;
  std::map<ValueId, PendingReshape> pending_;
};

}  // namespace

Graph sink_reshapes(const Graph& graph) { return ReshapeSinker{graph}.run(); }

}  // namespace convmill::graph
