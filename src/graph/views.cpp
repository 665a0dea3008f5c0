#include "graph/views.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <span>

#include "graph/strided.h"

namespace convmill::graph {
namespace {

/// Fewer bytes in each pixel would waste most of the cache lines that a layer reads.
constexpr int64_t least_view_bytes = 32;

bool joins_channels(const Graph& graph, const Node& node) {
  const auto* concat = std::get_if<Concat>(&node.op);
  return concat != nullptr && concat->axis + 1 == std::ssize(graph.type(node.output).shape);
}

/// The first channel that a node takes, if it takes neighbouring channels of every pixel.
std::optional<int64_t> start_of_slice(const Graph& graph, const Node& node) {
  if (!picks_channels(graph, node)) return {};
  const std::vector<int64_t>& channels = std::get<Gather>(node.op).positions.back();
  return common_step(channels) == 1 ? std::optional{channels.front()} : std::nullopt;
}

/// Whether the layer's loops find each element by its pixel and its channel.
bool works_on_views(const Graph& graph, const Layer& layer) {
  const Node& head = layer.head();
  if (layer.stands_alone) return false;
  if (const auto* transpose = std::get_if<Transpose>(&head.op))
    return transpose->axes.back() + 1 == std::ssize(transpose->axes);
  return is_any<Conv2d, Pool2d, Gather, Bilinear, Mean>(head.op) || is_elementwise(head.op) ||
         joins_channels(graph, head);
}

std::vector<ValueId> tensors_of(const Layer& layer) {
  std::vector<ValueId> tensors = layer.inputs();
  tensors.push_back(layer.output());
  return tensors;
}

class ViewMaker {
 public:
  ViewMaker(const Graph& graph, Layering& layering, int64_t most_bytes)
      : graph_{graph}, layering_{layering}, most_bytes_{most_bytes}, views_{layering.views} {
    for (const auto& ports : {graph.inputs(), graph.outputs()})
      for (const Port& port : ports) settled_.insert(layering.homes[port.value]);
    for (const auto& [home, place] : layering.places) settled_.insert({home, place});
    for (ValueId id = 0; id < std::ssize(layering.homes); ++id)
      if (channels(id) != channels(home(id))) dense_.insert(home(id));
    for (const Layer& layer : layering.layers) {
      if (layer.stands_alone) settled_.insert(layer.output());
      if (is_any<Conv2d>(layer.head().op))
        for (const ValueId weights : std::span{layer.head().inputs}.subspan(1)) dense_.insert(home(weights));
      if (!works_on_views(graph, layer))
        for (const ValueId id : tensors_of(layer)) dense_.insert(home(id));
    }
  }

  /// From the last join, so that where each repeats the one before it and adds a part, all lie in the longest.
  void run() {
    std::set<ValueId> unneeded;
    for (const Layer& layer : std::views::reverse(layering_.layers)) {
      const Node& node = layer.head();
      if (!joins_channels(graph_, node) || !can_hold_views(node.output)) continue;
      if (find_parts_joined(node) || place_parts(node)) unneeded.insert(node.output);
    }
    for (const Layer& layer : layering_.layers) {
      const Node& node = layer.head();
      const std::optional<int64_t> first = start_of_slice(graph_, node);
      const ValueId source = node.inputs[0];
      if (!first || !can_hold_views(home(source)) || !can_be_view(node.output)) continue;
      views_[node.output] = {.whole = home(source), .first = *first, .pitch = channels(source)};
      unneeded.insert(node.output);
    }
    for (auto& [id, view] : views_)
      for (auto outer = views_.find(view.whole); outer != views_.end(); outer = views_.find(view.whole))
        view = {.whole = outer->second.whole, .first = outer->second.first + view.first, .pitch = outer->second.pitch};
    std::erase_if(layering_.layers, [&](const Layer& layer) { return unneeded.contains(layer.output()); });
    for (Layer& layer : layering_.layers) {
      for (const ValueId id : tensors_of(layer)) {
        if (!views_.contains(home(id))) continue;
        Shape& whole = layer.lies_within[id] = graph_.type(id).shape;
        whole.back() = views_.at(home(id)).pitch;
      }
    }
  }

 private:
  int64_t channels(ValueId id) const { return graph_.type(id).shape.empty() ? 1 : graph_.type(id).shape.back(); }
  ValueId home(ValueId id) const { return layering_.homes[id]; }

  bool can_hold_views(ValueId id) const {
    return !graph_.value(id).constant && !settled_.contains(id) && graph_.type(id).bytes() <= most_bytes_;
  }
  bool can_be_view(ValueId id) const {
    return can_hold_views(id) && !dense_.contains(id) && !views_.contains(id) &&
           channels(id) * size_of(graph_.type(id).dtype) >= least_view_bytes;
  }

  /// If the parts lie side by side already, the join is a view of them.
  bool find_parts_joined(const Node& join) {
    const auto start = views_.find(home(join.inputs[0]));
    if (start == views_.end() || !can_be_view(join.output)) return false;
    ChannelView next = start->second;
    for (const ValueId part : join.inputs) {
      if (!views_.contains(home(part)) || views_.at(home(part)) != next) return false;
      next.first += channels(part);
    }
    views_.emplace(join.output, start->second);
    return true;
  }

  bool place_parts(const Node& join) {
    std::set<ValueId> homes;
    for (const ValueId part : join.inputs)
      if (!homes.insert(home(part)).second || !can_be_view(home(part))) return false;
    int64_t first = 0;
    for (const ValueId part : join.inputs) {
      views_[home(part)] = {.whole = join.output, .first = first, .pitch = channels(join.output)};
      first += channels(part);
    }
    return true;
  }

  const Graph& graph_;
  Layering& layering_;
  int64_t most_bytes_;
  std::map<ValueId, ChannelView>& views_;
  /// The values whose memory is that of a port, a state or a loop; and those that must have no gaps between pixels.
  std::set<ValueId> settled_, dense_;
};

}  // namespace

void make_views(const Graph& graph, Layering& layering, int64_t most_bytes) {
  ViewMaker{graph, layering, most_bytes}.run();
}

}  // namespace convmill::graph
