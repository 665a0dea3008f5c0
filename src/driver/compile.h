#pragma once

#include <set>

#include "driver/footprint.h"
#include "emit/program.h"
#include "graph/layers.h"
#include "targets/registry.h"

namespace convmill {

struct CompileOptions {
  /// A C identifier, which starts every file name, symbol and macro.
  std::string name = "model";
  std::string target = "native";
  /// Whether inputs and outputs lie inside the arena.
  bool ports_in_arena = false;
  TargetOptions for_target;
  /// In bytes: of the arena, the state, the inputs and outputs, and the stack where that has a bound; and of the
  /// constants and the code.
  std::optional<int64_t> max_ram, max_flash;
  /// For layers by their `tuning_name`: what stands in for TargetOptions::tile.
  std::map<std::string, int> choices;
  /// The inputs that have a batch of 1 whose samples the model keeps apart, if NAME_run_batch is wanted.
  std::set<std::string> batched_inputs;
  /// If set, it is told of each layer, and how many there are, before that is scheduled.
  std::function<void(size_t, size_t)> on_layer;
};

/// A model at each stage. Step k of the program is layer k of the optimised graph.
struct Compilation {
  std::shared_ptr<const Target> target;
  graph::Graph imported, optimized;
  graph::Layering layering;
  Program program;
  /// The least exact arithmetic that the floats pass through.
  Precision precision = Precision::float32;
  /// Set if the options limit it.
  std::optional<FlashSize> flash;
};

Compilation compile(graph::Graph model, const CompileOptions& options);
/// The same for a target that need not be in the registry.
Compilation compile(graph::Graph model, Target target, const CompileOptions& options);

/// What a tuning file calls a layer. Layers that share it are tuned as one.
std::string tuning_name(const graph::Graph& graph, const graph::Layer& layer);

}  // namespace convmill
