#include <algorithm>
#include <numeric>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"

namespace convmill::graph {
namespace {

std::vector<int64_t> run_of(int64_t first, int64_t count) {
  std::vector<int64_t> positions(count);
  std::iota(positions.begin(), positions.end(), first);
  return positions;
}

/// The taps that are left when those at either end that stay within the padding are dropped, and that padding with
/// them.
std::vector<int64_t> cropped_taps(Slide& slide, int64_t taps, int64_t extent, int64_t outputs) {
  const int64_t travel = (outputs - 1) * slide.stride;
  const int64_t first = std::max<int64_t>(ceil_div(slide.pad_before - travel, slide.dilation), 0);
  const int64_t last = std::min((slide.pad_before + extent - 1) / slide.dilation, taps - 1);
  const int64_t before = std::min(first, slide.pad_before / slide.dilation);
  const int64_t after = std::min(taps - 1 - last, slide.pad_after / slide.dilation);
  if (before + after >= taps) return run_of(0, taps);
  slide.pad_before -= before * slide.dilation;
  slide.pad_after -= after * slide.dilation;
  if (taps - before - after == 1) slide.dilation = 1;
  return run_of(before, taps - before - after);
}

}  // namespace

Graph crop_filters(const Graph& graph) {
  Rewriter rewriter{graph};
  for (const Node& node : graph.nodes()) {
    Op op = node.op;
    std::vector<ValueId> inputs = rewriter.inputs_of(node);
    if (auto* conv = std::get_if<Conv2d>(&op); conv != nullptr && graph.value(node.inputs[1]).constant) {
      const Shape &data = graph.type(node.inputs[0]).shape, &filter = graph.type(node.inputs[1]).shape,
                  &result = graph.type(node.output).shape;
      const auto [o, h, w, i] = conv->filter_layout;
      Gather kept;
      for (const int64_t extent : filter) kept.positions.push_back(run_of(0, extent));
      kept.positions[h] = cropped_taps(conv->rows, filter[h], data[1], result[1]);
      kept.positions[w] = cropped_taps(conv->columns, filter[w], data[2], result[2]);
      inputs[1] = rewriter.graph().add(graph.value(node.inputs[1]).name, kept, {inputs[1]});
    }
    rewriter.replace(node, std::move(op), std::move(inputs));
  }
  return rewriter.finish();
}

}  // namespace convmill::graph
