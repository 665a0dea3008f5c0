#include <algorithm>
#include <map>
#include <numeric>
#include <set>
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

/// For each value, one that stands for its region: the values that Transposes, and nodes that work in any layout, join.
std::vector<ValueId> regions_of(const Graph& graph) {
  std::vector<ValueId> regions(graph.values().size());
  std::iota(regions.begin(), regions.end(), 0);
  const auto root = [&](ValueId id) {
    while (regions[id] != id) id = regions[id] = regions[regions[id]];
    return id;
  };
  for (const Node& node : graph.nodes()) {
    if (!is_any<Transpose>(node.op) && !beneath(node.op, identity(graph.type(node.inputs[0]).shape.size()))) continue;
    for (const ValueId input : node.inputs)
      if (!graph.value(input).constant) regions[root(node.output)] = root(input);
  }
  for (ValueId id = 0; id < std::ssize(regions); ++id) regions[id] = root(id);
  return regions;
}

/// A value of the old graph, seen as a Transpose, not yet made, of a value of the new one.
struct Pending {
  ValueId base;
  Axes axes;
  std::string name;
};

class Sinker {
 public:
  /// In the `kept` regions it makes only the moves that cannot add a Transpose.
  Sinker(const Graph& old, std::set<ValueId> kept)
      : old_{old},
        rewriter_{old},
        after_window_{after_window(old)},
        uses_{count_uses(old)},
        regions_{regions_of(old)},
        kept_{std::move(kept)} {}

  Graph run() {
    for (const Node& node : old_.nodes()) visit(node);
    for (const Port& output : old_.outputs()) settle(output.value);
    return rewriter_.finish();
  }

  /// After a run: the regions in which it has more than doubled the bytes to transpose. A smaller growth may pay, by
  /// letting a residual join its convolution.
  std::set<ValueId> worsened() const {
    std::set<ValueId> regions;
    for (const auto& [region, bytes] : excess_bytes_)
      if (bytes > 0) regions.insert(region);
    return regions;
  }

 private:
  void visit(const Node& node) {
    Pending lead = view(leader(node));
    if (const auto* transpose = std::get_if<Transpose>(&node.op)) {
      pending_[node.output] = {lead.base, permuted(lead.axes, transpose->axes), node.name};
      excess_bytes_[regions_[node.output]] -= 2 * old_.type(node.output).bytes();
    } else if (const std::optional<Op> op = beneath(node.op, lead.axes); op && may_sink_below(node)) {
      std::vector<ValueId> inputs = node.inputs;
      for (ValueId& input : inputs) input = in_layout(input, lead.axes);
      lead.base = rewriter_.graph().add(node.name, *op, inputs, old_.type(node.output));
      pending_[node.output] = lead;
    } else {
      for (const ValueId input : node.inputs) settle(input);
      rewriter_.copy(node);
    }
  }

  bool may_sink_below(const Node& node) const {
    if (!kept_.contains(regions_[node.output])) return true;
    std::vector<ValueId> tensors = node.inputs;
    std::erase_if(tensors, [&](ValueId input) { return old_.value(input).constant.has_value(); });
    return is_elementwise(node.op) && tensors.size() == 1 && uses_[tensors[0]] == 1;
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
      const bool moves = !keeps_order(shape, axes);
      made->second = moves ? graph.add(from.name, Transpose{axes}, {from.base})
                           : graph.add(from.name, Reshape{permuted(shape, axes)}, {from.base});
      if (moves && !graph.value(from.base).constant) excess_bytes_[regions_[id]] += old_.type(id).bytes();
    }
    return made->second;
  }

  const Graph& old_;
  Rewriter rewriter_;
  std::vector<bool> after_window_;
  std::vector<int> uses_;
  std::vector<ValueId> regions_;
  std::set<ValueId> kept_;
  /// By region: the bytes of the new Transposes, less twice those of the old.
  std::map<ValueId, int64_t> excess_bytes_;
  std::map<ValueId, Pending> pending_;
  std::map<std::pair<ValueId, Axes>, ValueId> transposes_;
};

}  // namespace

Graph sink_transposes(const Graph& graph) {
  Sinker everywhere{graph, {}};
  Graph sunk = everywhere.run();
  const std::set<ValueId> worsened = everywhere.worsened();
  if (worsened.empty()) return sunk;
  return Sinker{graph, worsened}.run();
}

}  // namespace convmill::graph
