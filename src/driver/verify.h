#pragma once

#include <map>

#include "driver/compile.h"

namespace convmill {

/// Inputs that are the same on every machine: floats from [-1, 1], integers from their whole range.
std::vector<Array> random_inputs(const graph::Graph& graph, uint64_t seed);

/// Whether nodes quantise floats that others of them computed: a last bit can then move the result by a step.
bool quantizes_computed_floats(const graph::Graph& graph, const std::vector<graph::Node>& nodes);

/// How `got` differs from `expected`, if it does: integers by more than `steps`, floats by more than `share` of the
/// largest expected magnitude.
std::optional<std::string> difference(const Array& got, const Array& expected, int64_t steps = 0, double share = 1e-4);

/// For each layer of a trace, the reference evaluator's result on the inputs that the layer really had.
std::vector<Array> expected_layers(const Compilation& compilation, const std::vector<Array>& inputs,
                                   const std::vector<Array>& trace);

/// Checks a trace (each layer's result, then the outputs) against the reference evaluator, and describes the first
/// layer that differs. Each layer is judged on the inputs that it really had; the outputs are then compared with those
/// of the model as it was imported, which checks the graph's passes too.
std::optional<std::string> first_difference(const Compilation& compilation, const std::vector<Array>& inputs,
                                            const std::vector<Array>& trace);

/// A tensor's elements, from those of the homes that are `known`. A join or a slice that no layer makes is evaluated.
std::optional<Array> elements_of(const Compilation& compilation, graph::ValueId id,
                                 const std::map<graph::ValueId, Array>& known);

}  // namespace convmill
