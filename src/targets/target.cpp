#include "targets/target.h"

#include <algorithm>
#include <ranges>

#include "lower/conv.h"
#include "schedule/schedule.h"
#include "targets/c/portable.h"
#include "targets/cortex_m/cortex_m.h"
#include "targets/cuda/cuda.h"
#include "targets/gemmini/gemmini.h"
#include "targets/x86/x86.h"

namespace convmill {

std::string_view name_of(Precision precision) {
  constexpr std::array names{"float32", "tf32", "float16", "bfloat16"};
  return names.at(static_cast<size_t>(precision));
}

const std::vector<Target>& all_targets() {
  static const std::vector<Target> targets = [] {
    std::vector<Target> all{portable_target(), x86::avx2_target(), x86::avx512_target()};
    for (Target& target : cortex_m::cortex_m_targets()) all.push_back(std::move(target));
    for (Target& target : cuda::cuda_targets()) all.push_back(std::move(target));
    all.push_back(gemmini::gemmini_target());
    return all;
  }();
  return targets;
}

const Target& target_named(const std::string& name) {
  std::string names = "native";
  for (const Target& target : std::views::reverse(all_targets())) {
    if (name == target.name || (name == "native" && target.runs_here)) return target;
    names += ", " + target.name;
  }
  throw UsageError{"--target", "there is no target '{}'", name}.hint("the targets are {}", names);
}

Target target_with(const std::string& name, const TargetOptions& options) {
  const Target& plain = target_named(name);
  Target target = plain.configured != nullptr ? plain.configured(options) : plain;
  if (!target.simulator && (options.requantizes || !options.description.empty()))
    throw UsageError{options.requantizes ? "--requantize" : "--accelerator", "the target {} has no accelerator",
                     target.name};
  if (!target.has_threads && options.threads > 1)
    throw UsageError{"--threads", "the target {} has no threads", target.name};
  if (options.precision && std::ranges::count(target.precisions, *options.precision) == 0)
    throw UsageError{"--precision", "the target {} does not compute in {}", target.name, name_of(*options.precision)};
  if (options.tile > 0 && target.choices == 1)
    throw UsageError{"--tile", "the target {} has one schedule for each layer", target.name};
  return target;
}

Scheduled schedule_layer(const Target& target, const graph::Graph& graph, const graph::Layer& layer) {
  std::string reasons;
  for (const Strategy& strategy : target.strategies) {
    if (!strategy.suits(graph, layer)) continue;
    try {
      return strategy.build(graph, layer);
    } catch (const ir::ScheduleError& refusal) {
      reasons += fmt::format("{}{}: {}", reasons.empty() ? "" : "; ", strategy.name, refusal.message());
    }
  }
  Scheduled portable =
      target.last_resort ? target.last_resort(graph, layer) : Scheduled{schedule_portable(graph, layer)};
  if (is_conv(graph, layer)) portable.fallback = reasons.empty() ? "the target has no instruction for it" : reasons;
  if (target.simulator)
    portable.remarks.on_host = reasons.empty() ? "the accelerator has no instruction that means the same" : reasons;
  return portable;
}

double cost_of_bands(const graph::Graph& graph, const graph::Layer& layer, int64_t rows) {
  constexpr int64_t per_call = 100, per_byte_read_again = 3;
  const graph::Read first = reads_of(graph, layer).value().at(0);
  int64_t cycles = per_call + (is_conv(graph, layer) ? graph.type(layer.head().inputs[1]).bytes() : 0);
  if (first.window && first.window->span > first.window->stride)
    cycles += per_byte_read_again * (first.window->span - first.window->stride) * row_bytes(graph.type(first.value));
  const int64_t bands = result_rows(graph, layer) / rows;
  return static_cast<double>(cycles * bands);
}

bool is_conv(const graph::Graph&, const graph::Layer& layer) {
  return std::holds_alternative<graph::Conv2d>(layer.head().op);
}

bool is_depthwise(const graph::Graph& graph, const graph::Layer& layer) {
  return is_conv(graph, layer) && ConvShape::of(graph, layer.head()).is_depthwise();
}

}  // namespace convmill
