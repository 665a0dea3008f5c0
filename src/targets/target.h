#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "emit/flash.h"
#include "emit/program.h"
#include "graph/chain_search.h"
#include "ir/instruction.h"
#include "lower/lower.h"
#include "targets/runner.h"

namespace convmill {

/// A layer's final loops, and what a user should know about them.
struct Scheduled : Lowered {
  Scheduled(Lowered lowered) : Lowered{std::move(lowered)} {}

  /// For a convolution that none of the target's own strategies took: why not.
  std::optional<std::string> fallback;
  /// The strategy that took the layer, and each before it that was meant for the layer and declined it, with its
  /// reason.
  std::string strategy;
  std::vector<std::pair<std::string, std::string>> declined;
  Remarks remarks;
  std::vector<Launch> launches;
  /// For a convolution on a GPU: schedules the same layer again, with calls of a user's function.
  std::function<Epilogue(const graph::Graph&, const graph::Layer&)> epilogue;
};

/// One way to turn a layer into scheduled loops.
struct Strategy {
  std::string name;
  /// Whether it is meant for this kind of layer.
  std::function<bool(const graph::Graph&, const graph::Layer&)> suits;
  /// It may still decline, by throwing ir::ScheduleError.
  std::function<Scheduled(const graph::Graph&, const graph::Layer&)> build;
};

enum class Optimize : uint8_t { speed, ram, flash };

/// The arithmetic inside a float network, from the most exact. Sums are float32 in all.
enum class Precision : uint8_t { float32, tf32, float16, bfloat16 };
std::string_view name_of(Precision precision);

struct TargetOptions {
  Optimize optimize = Optimize::speed;
  int threads = 1;
  /// A JSON file that describes an accelerator; empty for the default.
  std::string description;
  /// Whether to give up exactness, and let the accelerator scale its own sums.
  bool requantizes = false;
  /// By default the model's own, and tf32 for float32 where the target has that.
  std::optional<Precision> precision;
  /// Which of its schedules each layer takes. The cost model's own choice is 0.
  int tile = 0;
};

/// In cycles of a small core: each call starts afresh, goes through the weights and reads some rows again.
double cost_of_bands(const graph::Graph& graph, const graph::Layer& layer, int64_t rows);

struct Target {
  std::string name, summary;
  Dialect dialect;
  /// Of the arena and of each tensor in it.
  int64_t alignment = 16;
  Runner runner;
  std::span<const ir::Instruction> instructions;
  /// Tried in order, and before the portable ones.
  std::vector<Strategy> strategies;
  /// Takes the place of the portable schedule, on a target that cannot run plain loops.
  std::function<Scheduled(const graph::Graph&, const graph::Layer&)> last_resort;
  /// The same target under other options, if any make a difference to it.
  std::function<Target(const TargetOptions&)> configured;
  bool has_threads = false;
  /// For a processor with caches: the size up to which a tensor is still near when the next layer reads it. Joins and
  /// slices within that are views, and batches beyond it go a few samples at a time.
  int64_t cache_bytes = 0;
  std::vector<Precision> precisions{Precision::float32};
  /// For a microcontroller: a bound on the stack that the run function takes while it is in a kernel.
  int64_t (*stack_bytes)(const ir::Kernel&) = nullptr;
  /// How many values of TargetOptions::tile are worth trying.
  int choices = 1;
  graph::ChainCosts chain_costs{cost_of_bands};
  CodeSizes code_sizes;

  /// The runner, if it is of this kind.
  template <class Kind>
  const Kind* runs() const {
    return std::get_if<Kind>(&runner);
  }
  /// Whether this machine's own processor has its instructions.
  bool is_native() const { return runs<OnHost>() != nullptr && runs<OnHost>()->is_supported; }
};

/// The work of the first strategy that takes the layer.
Scheduled schedule_layer(const Target& target, const graph::Graph& graph, const graph::Layer& layer);

/// Kinds of layer, for `Strategy::suits`.
bool is_conv(const graph::Graph& graph, const graph::Layer& layer);
bool is_channelwise(const graph::Graph& graph, const graph::Layer& layer);

/// Whether a convolution's loops have a sum to schedule, as they do unless every tap falls on padding.
bool has_sum(const ir::Kernel& conv);
/// Declines them if not.
void require_sum(const ir::Kernel& conv);

}  // namespace convmill
