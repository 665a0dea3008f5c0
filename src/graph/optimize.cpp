#include "graph/optimize.h"

#include "graph/passes/passes.h"

namespace convmill::graph {

Graph optimize(const Graph& graph) {
  Graph result = fold_constants(prune(graph));
  // A 1-D convolution comes wrapped in both Reshapes and Transposes, and the inner pair must cancel before the outer.
  for (const auto pass : {fold_padding, crop_filters, skip_repeats, find_shuffles, sink_transposes, sink_reshapes,
                          sink_transposes, sink_reshapes, fold_shuffles, fold_flattening, fold_channel_arithmetic,
                          merge_clamps, merge_lookups, remove_constant_channels})
    result = fold_constants(prune(pass(result)));
  return separate_outputs(prune(optimize_loops(result)));
}

Graph place_in_memory(const Graph& graph, bool is_for_gpu, int64_t cache_bytes) {
  constexpr int64_t gpu_cache_bytes = 16 << 20;
  Graph result = roll_volumes(graph, is_for_gpu ? gpu_cache_bytes : 0);
  if (cache_bytes > 0) result = roll_batches(result, cache_bytes);
  if (!is_for_gpu) result = keep_windows(result);
  return flatten_loops(protect_states(result));
}

}  // namespace convmill::graph
