#pragma once

#include <vector>

#include "graph/graph.h"

/// What the weights alone say about the values in a quantised network.
namespace convmill::graph {

/// The integers from `low` to `high`, both included.
struct Range {
  int64_t low, high;

  bool is_point() const { return low == high; }
};
/// One for each channel of an image.
using Ranges = std::vector<Range>;

/// For each quantised image, ranges that hold its stored values whatever the input. Other values have none.
std::vector<Ranges> channel_ranges(const Graph& graph);

/// Whether a node's channel k comes of its data's channel k alone, which no other channel reads.
bool is_channelwise(const Graph& graph, const Node& node);

/// Whether this is a quantised Conv2d with constant weights, whose sums cannot overflow their type.
bool has_known_sums(const Graph& graph, const Node& node);

/// Calls `visit(k, c, weight)` for each weight of such a node, less its zero point. It joins channel c to channel k.
template <class Visit>
void for_each_weight(const Graph& graph, const Node& node, Visit visit) {
  const auto& conv = std::get<Conv2d>(node.op);
  const Value& filter = graph.value(node.inputs[1]);
  const Array& weights = filter.constant.value();
  const Shape &shape = filter.type.shape, strides = strides_of(shape);
  const auto [o, h, w, i] = conv.filter_layout;
  for (int64_t k = 0; k < shape[o]; ++k) {
    const int64_t zero = filter.type.zero_point(k), first = k / (shape[o] / conv.groups) * shape[i];
    for (int64_t tap = 0; tap < shape[h] * shape[w]; ++tap) {
      const int64_t start = k * strides[o] + tap / shape[w] * strides[h] + tap % shape[w] * strides[w];
      for (int64_t c = 0; c < shape[i]; ++c) visit(k, first + c, weights.integer(start + c * strides[i]) - zero);
    }
  }
}

/// What a Conv2d's taps on each channel can see, less the zero point. Padding is among that.
Ranges seen_by_taps(const Graph& graph, const Node& node, Ranges data);

}  // namespace convmill::graph
