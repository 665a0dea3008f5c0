#include "driver/tune.h"

#include <algorithm>
#include <cmath>

#include "driver/cross.h"
#include "driver/cuda.h"
#include "driver/verify.h"
#include "ir/print.h"
#include "support/error.h"

namespace convmill {
namespace {

std::string name_of_layer(const Compilation& compilation, size_t layer) {
  return tuning_name(compilation.optimized, compilation.layering.layers[layer]);
}

}  // namespace

Tuner::Runnable Tuner::runnable(Compilation compilation) {
  const Target& target = *compilation.target;
  if (target.choices == 1) throw UsageError{"tune", "the target {} has one schedule for each layer", target.name};
  const auto* gpu = target.runs<OnGpu>();
  const CrossTools* tools = cross_tools_of(target);
  if (gpu != nullptr     ? !gpu_for(gpu->architecture)
      : tools != nullptr ? tools->modelled_core.has_value()
                         : !target.is_native())
    throw ToolError{"tune", "this machine can only emulate {}, so its times would mean nothing", target.name}.hint(
        "tune on the machine that will run the code");
  auto build = timed_build(compilation);
  return {std::move(compilation), std::move(build)};
}

Tuner::Tuner(const graph::Graph& model, CompileOptions options, std::vector<Array> inputs)
    : options_{std::move(options)}, inputs_{std::move(inputs)}, untuned_{runnable(compile(model, options_))} {}

void Tuner::time_into(Seconds& least, const Runnable& code) const {
  constexpr double seconds = 0.15;
  const Timing timing = code.build->time(inputs_, seconds);
  Seconds sums;
  for (size_t k = 0; k < timing.layers.size(); ++k) sums[name_of_layer(code.compilation, k)] += timing.layers[k];
  for (const auto& [name, sum] : sums) least[name] = std::min(least.try_emplace(name, sum).first->second, sum);
}

std::optional<std::string> Tuner::attempt(int choice, Tuning& tuning) const {
  constexpr int rounds = 4;
  constexpr double clearly_quicker = 0.97;
  CompileOptions options = options_;
  options.for_target.tile = choice;
  tuning.tried.insert(choice);
  std::optional<Compilation> compilation;
  try {
    compilation = compile(untuned_.compilation.imported, options);
  } catch (const ModelError&) {
    return {};  // it is over a limit on RAM or flash
  }
  std::set<std::string> changed;
  for (size_t k = 0; k < compilation->program.steps.size(); ++k) {
    if (to_string(compilation->program.steps[k].kernel) != to_string(untuned_.compilation.program.steps[k].kernel))
      changed.insert(name_of_layer(*compilation, k));
  }
  if (changed.empty()) return {};

  const Runnable candidate = runnable(*std::move(compilation));
  if (auto found = first_difference(candidate.compilation, inputs_, candidate.build->trace(inputs_))) return found;
  // In turns, so that a busy spell slows both.
  Seconds before, after;
  for (int round = 0; round < rounds; ++round) {
    time_into(before, untuned_);
    time_into(after, candidate);
  }
  for (const std::string& name : changed) {
    const double share = std::round(after[name] / before[name] * 1000) / 1000;
    const auto best = tuning.layers.find(name);
    if (share < (best != tuning.layers.end() ? best->second.share : clearly_quicker))
      tuning.layers[name] = {choice, share};
  }
  return {};
}

double Tuner::share_of_time(const Tuning& tuning) const {
  Seconds untuned;
  time_into(untuned, untuned_);
  double before = 0, after = 0;
  for (const auto& [name, seconds] : untuned) {
    before += seconds;
    after += seconds * (tuning.layers.contains(name) ? tuning.layers.at(name).share : 1);
  }
  return before > 0 ? after / before : 1;
}

}  // namespace convmill
