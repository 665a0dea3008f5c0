#pragma once

#include "graph/layers.h"

namespace convmill::graph {

/// Removes the layers that only join or slice tensors along their last axis. Each part becomes a ChannelView of the
/// whole, so the layers around them write and read it in place:
///
///     a = conv2d(x)                    whole[..., 0:32] = conv2d(x)
///     b = conv2d(a)                    whole[..., 32:96] = conv2d(whole[..., 0:32])
///     whole = concat(a, b)
///
/// No whole has over `most_bytes`. Beyond the cache, reading a part with its gaps costs more than a copy does, and the
/// copy may run in a chain.
void make_views(const Graph& graph, Layering& layering, int64_t most_bytes);

}  // namespace convmill::graph
