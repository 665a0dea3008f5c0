#include "graph/optimize.h"

#include "graph/passes/passes.h"

namespace convmill::graph {

Graph optimize(const Graph& graph) {
  Graph result = fold_constants(prune(graph));
  // A 1-D convolution comes wrapped in both Reshapes and Transposes, and the inner pair must cancel before the outer.
  for (const auto pass :
       {fold_padding, crop_filters, skip_repeats, sink_transposes, sink_reshapes, sink_transposes, sink_reshapes,
        fold_flattening, fold_channel_arithmetic, merge_clamps, merge_lookups, remove_constant_channels})
    result = fold_constants(prune(pass(result)));
  return separate_outputs(result);
}

}  // namespace convmill::graph
