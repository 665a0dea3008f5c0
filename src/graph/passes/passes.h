#pragma once

#include "graph/graph.h"

/// The passes that `optimize` runs. Each keeps the ports and takes time linear in the graph's size. Any may leave
/// behind nodes that are dead or constant, for `prune` and `fold_constants` to remove.
namespace convmill::graph {

/// Drops the nodes and constants that no output or Check depends on, and the nodes that change nothing.
Graph prune(const Graph& graph);

/// Replaces each node whose inputs are all constant, but for a Check or a Loop, by its result.
Graph fold_constants(const Graph& graph);

/// conv2d(pad(x)) becomes conv2d(x) with more padding, and with no weights for channels of zeros. A pool takes the
/// padding too: zeros for an average, and for a maximum any value that cannot win.
Graph fold_padding(const Graph& graph);

/// Drops the outer rows and columns of a constant filter that only ever meet padding, as when a dilation exceeds the
/// image.
Graph crop_filters(const Graph& graph);

/// binary(x, repeat(y)) becomes binary(x, y), which repeats y by itself.
Graph skip_repeats(const Graph& graph);

/// A Transpose between two Reshapes that only reorders an image's channels becomes a Gather, which works in any layout.
Graph find_shuffles(const Graph& graph);

/// Follows each channel through the Gathers and Concats of an image's last axis. A chain of those becomes one join of
/// slices, and a dense Conv2d takes their order into its filter.
Graph fold_shuffles(const Graph& graph);

/// Moves Transposes below the nodes that work in any layout, so that opposite ones meet and cancel. It leaves them
/// where that would make far more to transpose.
Graph sink_transposes(const Graph& graph);

/// Moves Reshapes below elementwise nodes and softmaxes, and merges those that meet.
Graph sink_reshapes(const Graph& graph);

/// dense(reshape(transpose(x)), w) becomes dense(reshape(x), w'), where w' has the constant w's columns reordered.
Graph fold_flattening(const Graph& graph);

/// Folds float arithmetic with a constant for each channel, such as batch norm, into the Conv2d before it.
Graph fold_channel_arithmetic(const Graph& graph);

/// clamp(clamp(x)) becomes clamp(x).
Graph merge_clamps(const Graph& graph);

/// f(x, lookup(x)) becomes one lookup(x), for any elementwise f with a quantised result, as in x * logistic(x).
Graph merge_lookups(const Graph& graph);

/// Drops the channels of quantised images that the weights show to be the same for every input, or never read. What
/// they added to later sums goes into the biases, so no result changes.
Graph remove_constant_channels(const Graph& graph);

/// quantize(f(dequantize(x))) becomes an integer operator or a table, wherever the graph has one for f. Its results can
/// differ by a rounding step, so `optimize` leaves this pass to importers whose format allows that.
Graph fuse_quantized(const Graph& graph);

/// Keeps every float between the ports in this type, but for those that need float32, such as the statistics of a norm.
/// Unlike the other passes, it leaves nothing to prune or fold.
Graph set_float_type(const Graph& graph, DType dtype);

/// Gives float32 to the 16-bit floats that need it, and leaves the others as they are.
Graph widen_statistics(Graph graph);

/// Gives a Reshape of its own to each output that is an input, a constant or a repeat.
Graph separate_outputs(const Graph& graph);

/// Moves each constant that a Loop reads into its body, drops the results that nothing uses, and optimises the body.
/// A dense layer on one row of a sequence in each step becomes one on all the rows, before the loop.
Graph optimize_loops(const Graph& graph);

// These come last, in this order. See Copy and the operators after it.

/// Makes a Loop of each layer that convolves an Unfold, so that no more than about so many bytes of that exist at once.
/// With 0 it is one image, which slides.
Graph roll_volumes(const Graph& graph, int64_t bytes);

/// Makes a Loop over a batch, a few samples at a time, of each run of nodes whose tensors have over so many bytes.
/// Those then stay in the cache from layer to layer, while the layers of small tensors still use their weights for all
/// samples.
Graph roll_batches(const Graph& graph, int64_t bytes);

/// Where a state is the end of itself joined with new rows, makes the whole of that window the state, with an Append.
Graph keep_windows(const Graph& graph);

/// Copies each state that would still be read once its next value is being written in its place.
Graph protect_states(const Graph& graph);

/// Puts the body of each Loop in its place, between Copy and Assign nodes.
Graph flatten_loops(const Graph& graph);

}  // namespace convmill::graph
