#pragma once

#include <span>

#include "graph/chain.h"
#include "lower/lower.h"

namespace convmill {

/// The loop over a chain's turns, given the kernel of each layer's band. Each kernel is called as an instruction of
/// its own name, which means its body and has no text. The parameters are flat: "ringK" is the chain's ring K, and each
/// of the others stands for a whole tensor. Here alone two may overlap, as the chain's trails allow.
Lowered lower_turns(const graph::Graph& graph, const graph::Layering& layering, const graph::Chain& chain,
                    std::span<const Lowered> bands);

}  // namespace convmill
