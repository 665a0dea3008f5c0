#include "graph/sliding.h"

#include <numeric>
#include <variant>

namespace convmill::graph {

std::optional<Sliding> Sliding::of(const Unfold& unfold, const TensorType& volumes) {
  const Slide& slide = unfold.slide;
  const Shape& shape = volumes.shape;
  const int64_t common = std::gcd(slide.stride, slide.dilation);
  const int64_t period = slide.dilation / common, new_taps = slide.stride / common;
  if (new_taps >= unfold.taps || unfold.parts / shape[0] <= period || (period > 1 && period * unfold.taps > shape[1]))
    return {};
  const int64_t advance = new_taps * shape[4] / unfold.groups * size_of(volumes.dtype);
  const int64_t window = unfold.taps * (volumes.bytes() / shape[0] / shape[1]);
  return Sliding{.period = period,
                 .new_taps = new_taps,
                 .advance = advance,
                 .block = window + (unfold.parts - 1) / period * advance};
}

std::optional<Sliding> Sliding::of(const Graph& graph, ValueId value) {
  const Node* node = graph.producer(value);
  const auto* unfold = node != nullptr ? std::get_if<Unfold>(&node->op) : nullptr;
  return unfold != nullptr && unfold->may_slide ? of(*unfold, graph.type(node->inputs[0])) : std::nullopt;
}

}  // namespace convmill::graph
