#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/strided.h"

namespace convmill::graph {
namespace {

/// The most channels that these passes follow one by one.
constexpr int64_t most_channels = 4096;

/// A Gather that takes these positions along one axis, and all along the others.
Gather gather_along(const Shape& shape, size_t axis, std::vector<int64_t> positions) {
  Gather gather;
  for (const int64_t extent : shape) {
    std::vector<int64_t>& all = gather.positions.emplace_back(extent);
    std::iota(all.begin(), all.end(), 0);
  }
  gather.positions[axis] = std::move(positions);
  return gather;
}

/// The same as a Transpose between two Reshapes, if that only reorders one axis of an image.
std::optional<Gather> as_gather(const Shape& image, const Shape& cut, const std::vector<int>& axes) {
  int first = 0, end = static_cast<int>(axes.size());
  while (first < end && axes[first] == first) ++first;
  while (first < end && axes[end - 1] == end - 1) --end;
  const Shape moved{cut.begin() + first, cut.begin() + end};
  const int64_t before = element_count({cut.begin(), cut.begin() + first}), extent = element_count(moved);
  for (const int axis : {1, 3}) {
    if (image[axis] != extent || extent > most_channels ||
        element_count({image.begin(), image.begin() + axis}) != before)
      continue;
    std::vector<int> order{axes.begin() + first, axes.begin() + end};
    for (int& each : order) each -= first;
    std::vector<int64_t> positions(extent);
    for_each_offset(permuted(moved, order), permuted(strides_of(moved), order),
                    [&](int64_t at, int64_t from) { positions[at] = from; });
    return gather_along(image, axis, std::move(positions));
  }
  return {};
}

/// A channel of a value of the new graph.
using Channel = std::pair<ValueId, int64_t>;
using ChannelList = std::vector<Channel>;

class ChannelTracker {
 public:
  explicit ChannelTracker(const Graph& old) : old_{old}, rewriter_{old} {
    for (const Port& output : old.outputs()) needed_whole_.insert(output.value);
    for (const Node& node : old.nodes())
      if (!is_pick(node)) needed_whole_.insert(node.inputs.begin(), node.inputs.end());
  }

  Graph run() {
    for (const Node& node : old_.nodes()) {
      if (is_pick(node)) {
        const ChannelList all = channels_of(node.inputs[0]);
        ChannelList& picked = pending_[node.output];
        for (const int64_t channel : std::get<Gather>(node.op).positions.back()) picked.push_back(all[channel]);
      } else if (is_join(node)) {
        ChannelList joined;
        for (const ValueId part : node.inputs) std::ranges::copy(channels_of(part), std::back_inserter(joined));
        pending_[node.output] = std::move(joined);
      } else if (!reorder_filter(node)) {
        for (const ValueId input : node.inputs) settle(input);
        rewriter_.copy(node);
      }
    }
    for (const Port& output : old_.outputs()) settle(output.value);
    return rewriter_.finish();
  }

 private:
  bool is_tracked(ValueId id) const {
    const TensorType& type = old_.type(id);
    return type.shape.size() == 4 && type.shape[3] <= most_channels && !type.per_channel() && !old_.value(id).constant;
  }
  bool is_pick(const Node& node) const {
    return picks_channels(old_, node) && is_tracked(node.inputs[0]) && is_tracked(node.output);
  }
  /// Whether it joins channels that were picked, or that will be.
  bool is_join(const Node& node) const {
    const auto* concat = std::get_if<Concat>(&node.op);
    const auto is_picked = [&](ValueId id) { return pending_.contains(id) && !rewriter_.has(id); };
    return concat != nullptr && concat->axis == 3 && is_tracked(node.output) &&
           std::ranges::all_of(node.inputs, [&](ValueId id) { return is_tracked(id); }) &&
           (!needed_whole_.contains(node.output) || std::ranges::any_of(node.inputs, is_picked));
  }

  ChannelList channels_of(ValueId id) {
    // A join that is made in any case is the better source, since its parts then need not last.
    const Node* maker = old_.producer(id);
    if (pending_.contains(id) && !(is_any<Concat>(maker->op) && needed_whole_.contains(id))) return pending_.at(id);
    settle(id);
    ChannelList all(old_.type(id).shape[3]);
    for (int64_t k = 0; k < std::ssize(all); ++k) all[k] = {rewriter_.get(id), k};
    return all;
  }

  /// A dense filter can meet its channels in any order, so they stay in the one that they have.
  bool reorder_filter(const Node& node) {
    const auto* conv = std::get_if<Conv2d>(&node.op);
    if (conv == nullptr || conv->groups > 1 || !pending_.contains(node.inputs[0]) || rewriter_.has(node.inputs[0]))
      return false;
    const Value& filter = old_.value(node.inputs[1]);
    const ChannelList& channels = pending_.at(node.inputs[0]);
    if (!filter.constant || runs_of(channels).size() <= runs_of(sorted(channels)).size()) return false;
    std::vector<int64_t> order(channels.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t k) { return channels[k]; });
    const Gather reordering = gather_along(filter.type.shape, conv->filter_layout.i, std::move(order));
    std::vector inputs{joined_runs(node.inputs[0], sorted(channels)),
                       rewriter_.graph().add_constant(filter.name, gathered(*filter.constant, reordering.positions),
                                                      filter.type.quantization)};
    if (node.inputs.size() > 2) {
      settle(node.inputs[2]);
      inputs.push_back(rewriter_.get(node.inputs[2]));
    }
    rewriter_.replace(node, node.op, std::move(inputs));
    return true;
  }

  /// Short runs are not worth a slice each: one table then puts the channels in order.
  void settle(ValueId id) {
    if (rewriter_.has(id) || !pending_.contains(id)) return;
    const ChannelList& channels = pending_.at(id);
    if (runs_of(channels).size() <= runs_of(sorted(channels)).size() + 2) {
      rewriter_.set(id, joined_runs(id, channels));
      return;
    }
    ChannelList present = sorted(channels);
    present.erase(std::ranges::unique(present).begin(), present.end());
    std::vector<int64_t> positions;
    for (const Channel& channel : channels)
      positions.push_back(std::ranges::lower_bound(present, channel) - present.begin());
    rewriter_.set(id, picked(id, joined_runs(id, present), std::move(positions)));
  }

  static ChannelList sorted(ChannelList channels) {
    std::ranges::sort(channels);
    return channels;
  }

  /// The channels that follow each other in the list, come from one value and ascend.
  static std::vector<std::pair<ValueId, std::vector<int64_t>>> runs_of(const ChannelList& channels) {
    std::vector<std::pair<ValueId, std::vector<int64_t>>> runs;
    for (const auto& [source, channel] : channels) {
      if (runs.empty() || runs.back().first != source || runs.back().second.back() >= channel)
        runs.emplace_back(source, std::vector<int64_t>{});
      runs.back().second.push_back(channel);
    }
    return runs;
  }

  ValueId picked(ValueId id, ValueId source, std::vector<int64_t> positions) {
    Graph& graph = rewriter_.graph();
    return graph.add(old_.value(id).name, gather_along(graph.type(source).shape, 3, std::move(positions)), {source});
  }

  /// `prune` drops a slice of everything, and a join of one part.
  ValueId joined_runs(ValueId id, const ChannelList& channels) {
    const auto [made, is_new] = joins_.try_emplace(channels);
    if (is_new) {
      std::vector<ValueId> parts;
      for (auto& [source, positions] : runs_of(channels)) parts.push_back(picked(id, source, std::move(positions)));
      made->second = rewriter_.graph().add(old_.value(id).name, Concat{3}, parts);
    }
    return made->second;
  }

  const Graph& old_;
  Rewriter rewriter_;
  /// The values of the old graph that something uses otherwise than by picking channels.
  std::set<ValueId> needed_whole_;
  /// Values of the old graph that need not have been made yet.
  std::map<ValueId, ChannelList> pending_;
  std::map<ChannelList, ValueId> joins_;
};

}  // namespace

Graph find_shuffles(const Graph& graph) {
  Rewriter rewriter{graph};
  const std::vector<const Node*> maker = producers(graph);
  for (const Node& node : graph.nodes()) {
    const Node* middle = is_any<Reshape>(node.op) ? maker[node.inputs[0]] : nullptr;
    const Node* first = middle != nullptr && is_any<Transpose>(middle->op) ? maker[middle->inputs[0]] : nullptr;
    const Shape& image = graph.type(node.output).shape;
    std::optional<Gather> gather;
    if (first != nullptr && is_any<Reshape>(first->op) && image.size() == 4 &&
        graph.type(first->inputs[0]) == graph.type(node.output))
      gather = as_gather(image, graph.type(first->output).shape, std::get<Transpose>(middle->op).axes);
    if (gather)
      rewriter.replace(node, *std::move(gather), {rewriter.get(first->inputs[0])});
    else
      rewriter.copy(node);
  }
  return rewriter.finish();
}

Graph fold_shuffles(const Graph& graph) { return ChannelTracker{graph}.run(); }

}  // namespace convmill::graph
