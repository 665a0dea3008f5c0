#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "emit/program.h"
#include "ir/instruction.h"
#include "lower/lower.h"

namespace convmill {

/// One way to turn a layer into scheduled loops.
struct Strategy {
  std::string name;
  /// Whether it is meant for this kind of layer.
  bool (*suits)(const graph::Graph&, const graph::Layer&);
  /// It may still decline, by throwing ir::ScheduleError.
  std::function<Lowered(const graph::Graph&, const graph::Layer&)> build;
};

struct Target {
  std::string name, summary;
  Dialect dialect;
  /// Of the arena and of each tensor in it.
  int64_t alignment = 16;
  /// Whether this machine's processor has the target's instructions.
  bool runs_here = true;
  std::span<const ir::Instruction> instructions;
  /// Tried in order, and before the portable ones.
  std::vector<Strategy> strategies;
};

const std::vector<Target>& all_targets();
/// `native` is the last target that runs here. Throws UsageError for an unknown name.
const Target& target_named(const std::string& name);

struct Scheduled : Lowered {
  /// For a convolution that none of the target's own strategies took: why not.
  std::optional<std::string> fallback;
};

/// The work of the first strategy that takes the layer.
Scheduled schedule_layer(const Target& target, const graph::Graph& graph, const graph::Layer& layer);

/// Kinds of layer, for `Strategy::suits`.
bool is_conv(const graph::Graph& graph, const graph::Layer& layer);
bool is_depthwise(const graph::Graph& graph, const graph::Layer& layer);

}  // namespace convmill
