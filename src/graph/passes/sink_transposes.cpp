#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/strided.h"

namespace convmill::graph {
namespace {

using Axes = std::vector<int>;

Axes identity(size_t rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

/// The operator f' for which f(transpose(x, axes)) is transpose(f'(x), axes), if there is one.
std::optional<Op> beneath(const Op& op, const Axes& axes) {
  if (is_elementwise(op)) return op;
  if (const auto* pad = std::get_if<Pad>(&op))
    return Pad{permuted(pad->before, inverse(axes)), permuted(pad->after, inverse(axes)), pad->value};
  if (const auto* softmax = std::get_if<Softmax>(&op)) return Softmax{axes[softmax->axis], softmax->beta};
  if (const auto* gather = std::get_if<Gather>(&op)) return Gather{permuted(gather->positions, inverse(axes))};
  if (const auto* concat = std::get_if<Concat>(&op)) return Concat{axes[concat->axis]};
  const auto moved = [&](const Axes& reduced) {
    Axes result = permuted(axes, reduced);
    std::ranges::sort(result);
    return result;
  };
  if (const auto* mean = std::get_if<Mean>(&op)) return Mean{moved(mean->axes)};
  if (const auto* reduction = std::get_if<Reduction>(&op)) return Reduction{reduction->kind, moved(reduction->axes)};
  return std::nullopt;
}

/// A value of the old graph, seen as a Transpose, not yet made, of a value of the new one.
struct Pending {
  ValueId base;
  Axes axes;
  std::string name;
};

class Sinker {
 public:
  explicit Sinker(const Graph& old) : old_{old}, rewriter_{old}, after_window_{after_window(old)} {}

  Graph run() {
    for (const Node& node : old_.nodes()) visit(node);
    for (const Port& output : old_.outputs()) settle(output.value);
    return rewriter_.finish();
  }

 private:
  void visit(const Node& node) {
    Pending lead = view(leader(node));
    if (const auto* transpose = std::get_if<Transpose>(&node.op)) {
      pending_[node.output] = {lead.base, permuted(lead.axes, transpose->axes), node.name};
    } else if (const std::optional<Op> op = beneath(node.op, lead.axes)) {
      std::vector<ValueId> inputs = node.inputs;
      for (ValueId& input : inputs) input = in_layout(input, lead.axes);
      lead.base = rewriter_.graph().add(node.name, *op, inputs, old_.type(node.output));
      pending_[node.output] = lead;
    } else {
      for (const ValueId input : node.inputs) settle(input);
      rewriter_.copy(node);
    }
  }

  /// The input whose layout the node takes: the costliest to transpose.
  ValueId leader(const Node& node) {
    return std::ranges::max(node.inputs, {}, [&](ValueId input) {
      const bool moved = pending_.contains(input) && !std::ranges::is_sorted(pending_.at(input).axes);
      return std::tuple<int64_t, bool, bool>{element_count(old_.type(input).shape), after_window_[input], moved};
    });
  }

  Pending view(ValueId id) {
    if (pending_.contains(id)) return pending_.at(id);
    return {rewriter_.get(id), identity(old_.type(id).shape.size()), old_.value(id).name};
  }

  void settle(ValueId id) { rewriter_.set(id, in_layout(id, identity(old_.type(id).shape.size()))); }

  /// The new value that gives the old one when it is transposed by `layout`.
  ValueId in_layout(ValueId id, const Axes& layout) {
    const Pending from = view(id);
    const Axes axes = permuted(from.axes, inverse(layout));
    if (std::ranges::is_sorted(axes)) return from.base;
    const auto [made, is_new] = transposes_.try_emplace({from.base, axes});
    if (is_new) {
      Graph& graph = rewriter_.graph();
      const Shape& shape = graph.type(from.base).shape;
      made->second = keeps_order(shape, axes) ? graph.add(from.name, Reshape{permuted(shape, axes)}, {from.base})
                                              : graph.add(from.name, Transpose{axes}, {from.base});
    }
    return made->second;
  }

  const Graph& old_;
  Rewriter rewriter_;
  std::vector<bool> after_window_;
  std::map<ValueId, Pending> pending_;
  std::map<std::pair<ValueId, Axes>, ValueId> transposes_;
};

}  // namespace

Graph sink_transposes(const Graph& graph) { return Sinker{graph}.run(); }

}  // namespace convmill::graph
